// Package storetest checks that a [refresher.Store] keeps the contract that the
// library's promises rest on.
package storetest

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// Run runs the suite. newStore returns an empty store for each test, which Run opens.
func Run(t *testing.T, newStore func(*testing.T) refresher.Store) {
	for name, test := range map[string]func(suite){
		"an empty store has nothing":                   suite.empty,
		"every field reads back":                       suite.roundTrip,
		"a key is created once":                        suite.createOnce,
		"writes compare counter and owner":             suite.conditions,
		"a write never makes a missing row":            suite.missing,
		"one of many racing writes wins":               suite.race,
		"odd keys never collide":                       suite.oddKeys,
		"spaces never collide":                         suite.spaces,
		"a long listing is whole":                      suite.longListing,
		"rows share no memory with callers":            suite.aliasing,
		"a cancelled call fails":                       suite.cancelled,
		"take, renew, update, release, evict, delete":  suite.operations,
		"application fields cannot reach other fields": suite.fields,
	} {
		t.Run(name, func(t *testing.T) {
			s := suite{T: t, ctx: t.Context(), store: newStore(t), space: refresher.Space{Kind: refresher.Leases, Group: "g"}}
			var err error
			s.traits, err = s.store.Open(s.ctx, refresher.Leases, refresher.Roster, refresher.Orders, refresher.Streams, refresher.Machines)
			s.is(err, nil)
			test(s)
		})
	}
}

type suite struct {
	*testing.T
	ctx    context.Context
	store  refresher.Store
	traits refresher.Traits
	space  refresher.Space
}

func (s suite) is(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got error %v, want %v", err, want)
	}
}

// create waits out a throttle, since large rows soon use up what DynamoDB gives one partition key.
func (s suite) create(lease refresher.Lease) refresher.Lease {
	s.Helper()
	err := s.store.Create(s.ctx, s.space, lease)
	for retries := 0; errors.Is(err, refresher.ErrThrottled) && retries < 100; retries++ {
		time.Sleep(100 * time.Millisecond)
		err = s.store.Create(s.ctx, s.space, lease)
	}
	s.is(err, nil)
	return lease
}

// holds checks that Get and List both return exactly these leases.
func (s suite) holds(want ...refresher.Lease) {
	s.Helper()
	listing, err := refresher.New(s.store, s.space, time.Minute).List(s.ctx, refresher.Consistent)
	s.is(err, nil)
	if len(listing.Leases) != len(want) || len(listing.Unreadable) > 0 {
		s.Fatalf("listed %d leases and %v, want %d leases", len(listing.Leases), listing.Unreadable, len(want))
	}
	for _, lease := range want {
		listed, _ := listing.Find(lease.Key)
		got, err := s.store.Get(s.ctx, s.space, lease.Key)
		s.is(err, nil)
		if !reflect.DeepEqual(got, lease) || !reflect.DeepEqual(listed, lease) {
			s.Fatalf("got    %.200v\nlisted %.200v\nwant   %.200v", got, listed, lease)
		}
	}
}

func full() refresher.Lease {
	return refresher.Lease{
		Key: "k", PrefixLen: 1, ReleasedFor: "r", Owner: "o", Counter: 1<<62 + 1, WriteID: "w", OwnerSwitches: 3, Parents: []string{"p1", "p2"}, Retired: true, Load: 1 << 40,
		Progress: refresher.Progress{
			Checkpoint: refresher.Checkpoint{Position: strings.Repeat("9", 129), SubSequence: 4, Time: time.Unix(1_800_000_000, 123_456_789).UTC(),
				IdleUntil: time.Unix(1_900_000_000, 0).UTC(), Created: time.Unix(1, 0).UTC()},
			Pending: &refresher.Pending{Position: "7", SubSequence: 2, State: []byte{0, 255}},
			Done:    "8-9",
			Fields:  map[string]string{"a": "1", "empty": ""},
		},
	}
}

func (s suite) empty() {
	s.holds()
	_, err := s.store.Get(s.ctx, s.space, "k")
	s.is(err, refresher.ErrNotFound)
}

func (s suite) roundTrip() {
	worker := refresher.Lease{Key: "k", Owner: "o", Worker: &refresher.Worker{
		State: refresher.Draining, Duration: 1500 * time.Millisecond, Pool: "p", Prefixes: []uint32{0, 1<<32 - 1}, Exclusive: true, Full: true,
		Held: 2, Digest: 1<<32 - 1, Mark: 7, Wants: []refresher.Want{{Key: "z", Holder: "h"}, {Key: "a", Holder: "h"}},
		Leads: true, Suspects: []string{"s"}, Unwanted: []string{"u2", "u1"},
		Capacity: refresher.Capacity{Max: 9, Weight: 2, LoadFloor: 5}, Trades: []refresher.Trade{{Key: "k", From: "a", To: "b"}},
	}}
	order := refresher.Lease{Key: "k", Order: &refresher.Order{Take: []refresher.Want{{Key: "free"}}, Ask: worker.Worker.Wants}}
	at := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	timed := refresher.Lease{Key: "k", Timed: &refresher.Timed{
		Holder: "h", Duration: 1500 * time.Millisecond, Fence: 3, RenewedAt: at, Watermark: at.Add(time.Second), Stable: true,
	}}
	for kind, lease := range map[refresher.Kind]refresher.Lease{
		refresher.Leases: full(), refresher.Roster: worker, refresher.Orders: order, refresher.Machines: timed,
	} {
		s.space.Kind = kind
		s.holds(s.create(lease))
		bare := refresher.Lease{Key: "k", Counter: 5}
		s.is(s.store.Swap(s.ctx, s.space, lease, bare), nil)
		s.holds(bare)
		s.is(s.store.Swap(s.ctx, s.space, bare, lease), nil)
		s.holds(lease)
	}
}

func (s suite) createOnce() {
	first := s.create(refresher.Lease{Key: "k", WriteID: "first"})
	s.is(s.store.Create(s.ctx, s.space, refresher.Lease{Key: "k", WriteID: "second"}), refresher.ErrConflict)
	s.holds(first)
}

func (s suite) conditions() {
	owned, free := s.create(refresher.Lease{Key: "a", Owner: "o", Counter: 2}), s.create(refresher.Lease{Key: "b", Counter: 2})
	for _, old := range []refresher.Lease{
		{Key: "a", Owner: "o", Counter: 1}, {Key: "a", Owner: "o", Counter: 3}, {Key: "a", Owner: "x", Counter: 2},
		{Key: "a", Counter: 2}, {Key: "b", Owner: "o", Counter: 2}, {Key: "b", Counter: 1},
	} {
		s.is(s.store.Swap(s.ctx, s.space, old, refresher.Lease{Key: old.Key, Counter: 9}), refresher.ErrConflict)
		s.is(s.store.Delete(s.ctx, s.space, old), refresher.ErrConflict)
	}
	s.holds(owned, free)
	s.is(s.store.Delete(s.ctx, s.space, owned), nil)
	s.is(s.store.Delete(s.ctx, s.space, free), nil)
	s.holds()
}

func (s suite) missing() {
	old := refresher.Lease{Key: "k"}
	s.is(s.store.Swap(s.ctx, s.space, old, refresher.Lease{Key: "k", Counter: 1}), refresher.ErrConflict)
	s.is(s.store.Delete(s.ctx, s.space, old), refresher.ErrConflict)
	s.holds()
}

func (s suite) race() {
	contenders := make([]string, 32)
	for i := range contenders {
		contenders[i] = fmt.Sprint("worker", i)
	}
	oneWins := func(write func(owner string) error) {
		var winners atomic.Int32
		s.is(batch.Each(contenders, func(owner string) error {
			err := write(owner)
			if err == nil {
				winners.Add(1)
			} else if errors.Is(err, refresher.ErrConflict) {
				return nil
			}
			return err
		}), nil)
		if winners.Load() != 1 {
			s.Fatalf("%d writes won", winners.Load())
		}
	}
	old := refresher.Lease{Key: "k"}
	oneWins(func(string) error { return s.store.Create(s.ctx, s.space, old) })
	oneWins(func(owner string) error {
		return s.store.Swap(s.ctx, s.space, old, refresher.Lease{Key: "k", Owner: owner, Counter: 1})
	})
}

var odd = []string{
	"a", "A", "a ", " a", "a#", "#a", "a#0", "0#a", "a/b", "a~", ":v0", "#leaseKey", "a.b", "a[0]", `"`, `\`, "\n", "\x00", "\x1b[2J",
	"é", "e\u0301", "日本語", "🔑", "\uffff", strings.Repeat("é", refresher.MaxName/2),
}

func (s suite) oddKeys() {
	var leases []refresher.Lease
	for _, key := range append([]string{strings.Repeat("k", refresher.MaxKey)}, odd...) {
		old := s.create(refresher.Lease{Key: key, Owner: key})
		next := refresher.Lease{Key: key, Owner: key, Counter: 1, Parents: []string{key}}
		s.is(s.store.Swap(s.ctx, s.space, old, next), nil)
		leases = append(leases, next)
	}
	s.holds(leases...)
}

func (s suite) spaces() {
	groups := odd
	if s.traits.KCL {
		groups = odd[:1]
	}
	stored := map[refresher.Space]refresher.Lease{}
	for _, kind := range []refresher.Kind{refresher.Leases, refresher.Roster, refresher.Orders, refresher.Streams} {
		for _, group := range groups {
			s.space = refresher.Space{Kind: kind, Group: group}
			stored[s.space] = s.create(refresher.Lease{Key: "k", Counter: int64(len(stored))})
		}
	}
	for space, lease := range stored {
		s.space = space
		s.holds(lease)
	}
}

// longListing stores well over DynamoDB's page of 1 MB, in each kind of space.
func (s suite) longListing() {
	for _, s.space.Kind = range []refresher.Kind{refresher.Leases, refresher.Roster} {
		var leases []refresher.Lease
		for i := range 25 {
			lease := refresher.Lease{Key: fmt.Sprint(i)}
			lease.Fields = map[string]string{"f": strings.Repeat("x", refresher.MaxFields-1)}
			leases = append(leases, s.create(lease))
		}
		s.holds(leases...)
	}
}

func (s suite) aliasing() {
	spoil := func(l refresher.Lease) { l.Fields["a"], l.Parents[0] = "spoilt", "spoilt" }
	spoil(s.create(full()))
	got, err := s.store.Get(s.ctx, s.space, "k")
	s.is(err, nil)
	spoil(got)
	listing, err := s.store.List(s.ctx, s.space, refresher.Consistent)
	s.is(err, nil)
	spoil(listing.Leases[0])
	s.holds(full())
}

func (s suite) cancelled() {
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.store.Get(ctx, s.space, "k")
	s.is(err, context.Canceled)
	_, err = s.store.List(ctx, s.space, refresher.Eventual)
	s.is(err, context.Canceled)
	s.is(s.store.Create(ctx, s.space, full()), context.Canceled)
}

func (s suite) operations() {
	r := refresher.New(s.store, s.space, time.Minute)
	h, err := r.Create(s.ctx, refresher.Lease{Key: "k", Parents: []string{"b", "a", "b"}})
	s.is(err, nil)
	stale := r.Handle(h.Lease())
	at := func(position string) *refresher.Progress {
		return &refresher.Progress{Checkpoint: refresher.Checkpoint{Position: position}}
	}
	step := func(err error, want string) {
		s.Helper()
		s.is(err, nil)
		l := h.Lease()
		if got := fmt.Sprintf("%s/%d/%d/%s/%v", l.Owner, l.Counter, l.OwnerSwitches, l.Checkpoint.Position, l.Parents); got != want+"/[a b]" {
			s.Fatalf("owner/counter/switches/position/parents is %s, want %s/[a b]", got, want)
		}
		s.holds(l)
	}
	step(h.Take(s.ctx, "A"), "A/1/0/")
	s.is(stale.Take(s.ctx, "B"), refresher.ErrConflict)
	s.is(stale.Delete(s.ctx), refresher.ErrConflict)
	step(h.Renew(s.ctx), "A/2/0/")
	step(h.Take(s.ctx, "B"), "B/3/1/")
	step(h.Update(s.ctx, *at("10")), "B/4/0/10")
	step(h.Release(s.ctx, "A", refresher.Parting{}), "B/4/0/10")
	step(h.Release(s.ctx, "B", refresher.Parting{Progress: at("20")}), "/5/0/20")
	s.is(h.Update(s.ctx, *at("30")), refresher.ErrConflict)
	step(h.Take(s.ctx, "A"), "A/6/0/20")
	step(h.Evict(s.ctx), "/7/0/20")
	s.is(h.Delete(s.ctx), nil)
	s.is(h.Delete(s.ctx), nil)
	s.is(h.Take(s.ctx, "A"), refresher.ErrNotFound)
	s.holds()
}

func (s suite) fields() {
	old := s.create(refresher.Lease{Key: "k", Owner: "o"})
	next := refresher.Lease{Key: "k", Owner: "o", Counter: 1}
	next.Fields = map[string]string{}
	for _, name := range append([]string{"leaseKey", "leaseOwner", "leaseCounter", "checkpoint", "format", "worker"}, odd...) {
		next.Fields[name] = "x" + name
	}
	s.is(s.store.Swap(s.ctx, s.space, old, next), nil)
	s.holds(next)
}
