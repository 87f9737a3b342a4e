//go:build unix && bench

package integration

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

type event struct {
	at   time.Time
	text string
}

// chart draws a row for each shard, coloured while one worker is printing its records.
func chart(start time.Time, lines []delivery, events []event) string {
	const (
		left, top, width, rowHeight = 60, 50, 820, 5
		bottom                      = top + 64*rowHeight
		// Lines further apart than two polls leave a gap.
		gap = 1100 * time.Millisecond
	)
	colours := []string{"#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#332288"}
	length := lines[len(lines)-1].at.Sub(start)
	x := func(t time.Time) float64 { return left + width*t.Sub(start).Seconds()/length.Seconds() }

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">`+"\n", left+width+20, bottom+40)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	fmt.Fprintf(&svg, `<text x="%d" y="18" font-size="14">Who prints each shard's records: a colour is a worker, and white is nobody</text>`+"\n", left)
	colour := map[*process]string{}
	draw := func(from delivery, until time.Time) {
		if colour[from.by] == "" {
			colour[from.by] = colours[len(colour)%len(colours)]
		}
		row, _ := strconv.Atoi(strings.TrimPrefix(from.Shard, "shardId-"))
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", x(from.at), top+row*rowHeight, x(until)-x(from.at), rowHeight-1, colour[from.by])
	}
	first, last := map[string]delivery{}, map[string]time.Time{}
	for _, d := range lines {
		from, open := first[d.Shard]
		switch {
		case open && d.at.Sub(last[d.Shard]) > gap:
			draw(from, last[d.Shard])
			first[d.Shard] = d
		case open && d.by != from.by:
			draw(from, d.at)
			first[d.Shard] = d
		case !open:
			first[d.Shard] = d
		}
		last[d.Shard] = d.at
	}
	for shard, from := range first {
		draw(from, last[shard])
	}
	for _, e := range events {
		fmt.Fprintf(&svg, `<path d="M%.1f 32V%d" stroke="black"/><text x="%.1f" y="42">%s</text>`+"\n", x(e.at), bottom, x(e.at)+4, e.text)
	}
	for at := time.Duration(0); at <= length; at += 5 * time.Second {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle">%.0f s</text>`+"\n", x(start.Add(at)), bottom+18, at.Seconds())
	}
	fmt.Fprintf(&svg, `<text x="6" y="%d">shard 0</text><text x="6" y="%d">shard 63</text>`+"\n</svg>\n", top+8, bottom)
	return svg.String()
}
