// Package bench measures the targets of docs/performance.md. Its tests, and
// those in package integration with the build tag "bench", print and never
// judge; `make bench` runs them.
package bench

import (
	"fmt"
	"slices"
	"time"
)

// Row prints one result beside its target. how is "measured", "simulated" or "worked out".
func Row(what, how, target, result string) {
	fmt.Printf("| %-62s | %-9s | %-12s | %s |\n", what, how, target, result)
}

// Seconds returns a duration in seconds, to one decimal.
func Seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// MeanWorst summarises samples.
func MeanWorst(samples []time.Duration) string {
	var sum time.Duration
	for _, sample := range samples {
		sum += sample
	}
	mean := sum / time.Duration(len(samples))
	return fmt.Sprintf("%.1f / %s (%d runs)", mean.Seconds(), Seconds(slices.Max(samples)), len(samples))
}

// P99 summarises samples by their 99th percentile.
func P99(samples []time.Duration) string {
	sorted := slices.Sorted(slices.Values(samples))
	at := func(percent int) int64 { return sorted[(len(sorted)*percent+99)/100-1].Milliseconds() }
	return fmt.Sprintf("p99 %d ms, median %d ms (%d samples)", at(99), at(50), len(sorted))
}
