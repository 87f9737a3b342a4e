package admin_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

type members = map[string]json.RawMessage

type export struct {
	Format          int
	Streams, Leases []members
}

// edited returns an export in which the first lease has these members, given as JSON.
func (r *rig) edited(text string, namesAndValues ...string) string {
	var file export
	check.OK(r, json.Unmarshal([]byte(text), &file))
	for i := 0; i < len(namesAndValues); i += 2 {
		file.Leases[0][namesAndValues[i]] = json.RawMessage(namesAndValues[i+1])
	}
	changed, err := json.Marshal(file)
	check.OK(r, err)
	return string(changed)
}

func quoted(t time.Time) string { return `"` + t.UTC().Format(time.RFC3339) + `"` }

// idleAfterRecords returns the export of a stopped group whose shard 0 had three records, and then none for hours.
func (r *rig) idleAfterRecords() string {
	w := r.start()
	r.put("0", "a b c")
	r.put("1", "other")
	r.news()
	check.OK(r, w.Stop())
	time.Sleep(3 * time.Hour)
	w = r.start()
	r.news()
	check.OK(r, w.Stop())
	text := r.export("")
	check.Contains(r, text, "idle_until")
	return text
}

func TestACheckpointThatIsEditedBackReplaysEverythingAfterIt(t *testing.T) {
	for name, c := range map[string]struct {
		toTime, newTable bool
		want             string
	}{
		"to a time":                {toTime: true, want: "a b c"},
		"to a time in a new table": {toTime: true, newTable: true, want: "a b c"},
		"to a record":              {want: "b c"},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.Config.LeaseDuration = 0
				began, text := time.Now(), r.idleAfterRecords()
				if c.toTime {
					text = r.edited(text, "checkpoint", `"AT_TIMESTAMP"`, "time", quoted(began), "pending", `{"checkpoint":"99"}`)
				} else {
					text = r.edited(text, "checkpoint", `"`+r.Handled("0")[0].Position+`"`)
				}
				if c.newTable {
					r.moveTable()
				}
				r.load(text)
				r.load(text) // as when a script is run again
				check.Equal(r, "pending", r.rows(refresher.Leases)[0].Pending, nil)
				r.start()
				check.Equal(r, "records and losses", r.news()+r.Losses(), c.want)
			})
		})
	}
}

func TestEditsThatWouldLoseRecordsAreRefusedOrPointedOut(t *testing.T) {
	withRig(t, func(r *rig) {
		text := r.idleAfterRecords()
		r.forbidWrites()
		plan := func(namesAndValues ...string) (*admin.Plan, error) {
			return r.group.PlanImport(r.Context(), strings.NewReader(r.edited(text, namesAndValues...)))
		}
		_, err := plan("checkpoint", `"AT_TIMESTAMP"`, "time", quoted(time.Now().Add(time.Hour)))
		check.Is(r, err, refresher.ErrInvalid, `lease "s/0"`, "in the future")
		_, err = plan("idle_until", `"2027-01-02 03:04"`) // which comes before the key
		check.Is(r, err, refresher.ErrInvalid, `lease "s/0"`, `"2027-01-02 03:04" is not a time`)

		own := r.Handled("0")[2].Position
		for position, words := range map[string]string{
			own:                        "",
			r.Handled("0")[0].Position: "",
			refresher.ShardEnd:         "it may be open",
			r.Handled("1")[0].Position: `"s/1" has this sequence number too`,
			own + "0":                  "records between are skipped",
		} {
			p, err := plan("checkpoint", fmt.Sprintf("%q", position))
			check.OK(r, err)
			check.Contains(r, p.Changes[0].Warning, words)
			check.Equal(r, "warned of "+position, p.Changes[0].Warning != "", words != "")
		}
	})
}

func TestPartOfAnExportIsAcceptedThoughOlderShardsHaveNoRows(t *testing.T) {
	withRig(t, func(r *rig) {
		r.stream.Split("0", "2", "3")
		time.Sleep(time.Minute)
		r.Config.From = consumer.Latest()
		r.start()
		r.AwaitHeld(3, 1)
		var file export
		check.OK(r, json.Unmarshal([]byte(r.export("")), &file))
		file.Leases = file.Leases[:1]
		part, err := json.Marshal(file)
		check.OK(r, err)
		r.load(string(part))
	})
}

func TestAFileOfTooManyLeasesIsRefused(t *testing.T) {
	_, err := admin.ReadFile(strings.NewReader(`{"format":1,"leases":[` + strings.Repeat("{},", 1_000_000) + `{}]}`))
	check.Is(t, err, refresher.ErrInvalid, "more than 1000000 leases")
}
