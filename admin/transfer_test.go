package admin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func (r *rig) export(stream string) string {
	r.Helper()
	var text strings.Builder
	check.OK(r, r.group.Export(r.Context(), &text, stream))
	return text.String()
}

func (r *rig) load(text string) {
	r.Helper()
	plan, err := r.group.PlanImport(r.Context(), strings.NewReader(text))
	check.OK(r, err)
	check.OK(r, plan.Apply(r.Context()))
}

// moveTable gives the rig a new, empty table.
func (r *rig) moveTable() {
	r.Store = &memory.Store{}
	r.operator.Inner, r.group.Store = r.Store, r.operator
}

func TestBackupIsRestoredWhileTheFleetRuns(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.put("0", "saved")
		r.news()
		allow := r.forbidWrites()
		backup := r.export("")
		allow()
		r.put("0", "parent")
		r.stream.AddShard("2", "0")
		r.put("2", "child")
		r.news()
		r.load(backup)
		check.Equal(r, "records", r.news(), "parent child")
	})
}

func TestMoveToAnotherTableRepeatsNothingAndTheFenceRises(t *testing.T) {
	withRig(t, func(r *rig) {
		_, workers := r.split()
		check.OK(r, workers[0].Stop())
		check.OK(r, workers[1].Stop())
		fence, backup := r.childFence(), r.export("")
		r.moveTable()
		r.load(backup)
		check.Equal(r, "the export of the new table", r.export(""), backup)
		r.put("2", "next")
		r.Config.From = consumer.Latest()
		w := r.start()
		check.Equal(r, "records", r.news(), "next")
		check.Equal(r, "the fence rose", r.childFence() > fence, true)

		check.OK(r, w.Stop())
		r.stream.Recreate(2)
		check.OK(r, r.plan(admin.Reset{}).Apply(r.Context()))
		_, err := r.group.PlanImport(r.Context(), strings.NewReader(backup))
		check.Is(r, err, admin.ErrRefused, "the group reads the one that is")
	})
}

// KCL has deleted the rows of shards 0 and 2, and has not made one for shard 4.
func TestMoveFromKCLTable(t *testing.T) {
	for prefix, stream := range map[string]string{"": fakekinesis.ARN, "123456789012:s:1:": ""} {
		withRig(t, func(r *rig) {
			r.put("0", "done")
			r.stream.AddShard("2", "0")
			r.put("2", "done")
			r.stream.AddShard("3", "2")
			r.put("3", "done unread")
			r.stream.AddShard("4", "3")
			r.put("4", "child")
			r.put("1", "early")
			r.put("1", "owed")
			r.group.Store = asKCL{r.operator}
			for _, row := range []refresher.Lease{
				{Key: "1", Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: refresher.Latest}}},
				{Key: "3", Owner: "java", Parents: []string{prefix + "2"}, Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: fakekinesis.Position(3)}}},
			} {
				row.Key, row.PrefixLen = prefix+row.Key, len(prefix)
				check.OK(r, r.Store.Create(r.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, row))
			}
			if prefix == "" {
				check.Is(r, r.group.Export(r.Context(), &strings.Builder{}, ""), refresher.ErrInvalid, "--stream")
			}
			text := r.export(stream)
			plan, err := r.group.PlanImport(r.Context(), strings.NewReader(text))
			check.OK(r, err)
			check.Equal(r, "putting it back", changes(plan), fmt.Sprintf("%s1 LATEST>LATEST, %[1]s3 "+fakekinesis.Position(3)+">"+fakekinesis.Position(3), prefix))

			r.moveTable()
			r.load(text)
			r.Config.From = consumer.Latest()
			time.Sleep(time.Minute)
			w := r.start()
			check.Equal(r, "records and losses", strings.Join(slices.DeleteFunc(strings.Fields(r.news()), func(word string) bool { return word == "owed" }), " ")+r.Losses(), "unread child")
			r.Expect("1", "owed")
			check.OK(r, w.Stop())
			r.stream.Recreate(2)
			check.Is(r, r.start().Wait(), consumer.ErrRecreated)
		})
	}
}

// This is format 1 of an export. Every later release must read it as it is here.
const format1 = `{
  "format": 1,
  "streams": [
    {
      "key": "s",
      "checkpoint": "TRIM_HORIZON",
      "fields": {
        "streamId": "é"
      }
    }
  ],
  "leases": [
    {
      "key": "s/1",
      "prefix": "s/",
      "checkpoint": "49590338271490256608559692538361571095921575989136588898",
      "sub_sequence": 2,
      "epoch": 3,
      "time": "2027-01-02T03:04:05.006Z",
      "idle_until": "2027-01-03T00:00:00Z",
      "created": "2027-01-01T00:00:00Z",
      "pending": {
        "checkpoint": "5",
        "sub_sequence": 6,
        "state": "/w=="
      },
      "fields": {
        "f": "v"
      },
      "parents": [
        "s/0"
      ],
      "retired": true,
      "counter": 7
    }
  ]
}
`

func TestFileIsTakenAsPeopleSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(format1, "\n", "\r\n"))
	check.OK(t, err)
	for _, text := range []string{format1, "\ufeff" + format1, utf16, strings.ReplaceAll(format1, "  ", "\t") + "\n\n"} {
		withRig(t, func(r *rig) {
			r.load(text)
			check.Equal(r, "export", r.export(""), format1)
		})
	}
}

func TestBadFilesAreRefusedBeforeAnyWrite(t *testing.T) {
	const position = `"49590338271490256608559692538361571095921575989136588898"`
	edit := func(old, replacement string) string { return strings.Replace(format1, old, replacement, 1) }
	withRig(t, func(r *rig) {
		r.forbidWrites()
		for words, text := range map[string]string{
			"not JSON at line 1":              "",
			"not JSON at line 17":             edit(`"sub_sequence": 2`, `"sub_sequence": ,`),
			"unexpected end":                  format1[:300],
			"after top-level value":           format1 + format1,
			"not UTF-8":                       edit("é", "\xe9"),
			`"format" is 2`:                   edit(`"format": 1`, `"format": 2`),
			`"format" is 0`:                   `{"workers":[],"leases":[]}`,
			"no leases":                       `{"format":1}`,
			`unknown field "subsequence"`:     edit("sub_sequence", "subsequence"),
			"line 16 has a number":            edit(position, position[1:57]),
			`"4.959e+55" is not a whole`:      edit(position, `"4.959e+55"`),
			`" 42" is not a whole`:            edit(position, `" 42"`),
			`no "checkpoint"`:                 edit(position, "null"),
			`AT_TIMESTAMP needs a "time"`:     edit("TRIM_HORIZON", "AT_TIMESTAMP"),
			"twice":                           edit(`"leases": [`, `"leases": [{"key":"s/1","prefix":"s/","checkpoint":"1"},`),
			`no lease, and lease "s/1"`:       edit(`"key": "s"`, `"key": "S"`),
			"hash keys":                       edit(`"counter": 7`, `"first_hash_key": "abc"`),
			"circle":                          edit(`"s/0"`, `"s/1"`),
			`"prefix" must be "s/"`:           edit(`"prefix": "s/",`, ""),
			"does not begin with":             edit(`"prefix": "s/"`, `"prefix": "t/"`),
			"out of range":                    edit(`"counter": 7`, `"counter": -7`),
			`lease "": invalid lease key: it`: edit(`"leases": [`, `"leases": [{"checkpoint":""},`),
		} {
			_, err := r.group.PlanImport(r.Context(), strings.NewReader(text))
			check.Is(r, err, refresher.ErrInvalid, words)
		}
	})
}

func TestLeaseOfTheGroupsStreamNeedsThatStreamInTheFile(t *testing.T) {
	withRig(t, func(r *rig) {
		r.load(format1)
		for _, lease := range []string{`{"key":"s/0","prefix":"s/","checkpoint":"4.9e+55"}`, `{"key":"s/0","checkpoint":"10"}`} {
			_, err := r.group.PlanImport(r.Context(), strings.NewReader(`{"format":1,"leases":[`+lease+`]}`))
			check.Is(r, err, refresher.ErrInvalid, `lease "s/0"`, `"streams"`)
		}
	})
}

func TestLargePlanIsStoredInPartsAndResumed(t *testing.T) {
	withRig(t, func(r *rig) {
		leases := make([]string, 3000)
		for i := range leases {
			leases[i] = fmt.Sprintf(`{"key":"tenant-%d","checkpoint":"%056d"}`, i, i)
		}
		plan, err := r.group.PlanImport(r.Context(), strings.NewReader(`{"format":1,"leases":[`+strings.Join(leases, ",")+`]}`))
		check.OK(r, err)
		r.operator.Set(faulty.FailIf(refresher.ErrDenied, func(c faulty.Call) bool { return c.Key == "tenant-77" }))
		check.Is(r, plan.Apply(r.Context()), refresher.ErrDenied, "import of 3000 leases", "--resume")
		check.Equal(r, "parts", len(r.rows(refresher.Plans)), 5)
		r.operator.Set(nil)
		plan, err = r.group.Unfinished(r.Context())
		check.OK(r, err)
		check.OK(r, plan.Apply(r.Context()))
		check.Equal(r, "leases", len(r.rows(refresher.Leases)), 3000)
	})
}
