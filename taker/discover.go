package taker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/pace"
)

const (
	problemDiscover = "cannot discover the keys"
	problemKeys     = "cannot bring the leases in line with the keys"
	problemBadKey   = "key refused"

	discoverTimeout = time.Minute
)

// A discovery holds the specs of each prefix for which Discover succeeded.
type discovery map[string][]Spec

func (d discovery) equal(other discovery) bool {
	return maps.EqualFunc(d, other, func(a, b []Spec) bool { return slices.EqualFunc(a, b, Spec.equal) })
}

// syncKeys creates, retires and revives leases while this worker leads. It has
// a goroutine to itself so that a slow source cannot hold up a failover.
func (t *Taker) syncKeys(ctx context.Context) {
	var (
		previous *census
		synced   discovery // what the rows were last brought in line with
	)
	retry := pace.Backoff{Min: t.beat(), Max: t.cfg.LeaseDuration}
	for wait := t.cfg.LeaseDuration; t.keysBell.Wait(ctx, wait); pace.Sleep(ctx, t.beat()/10) {
		wait = t.cfg.LeaseDuration
		c := t.census.Load()
		if c == nil {
			previous = nil
			t.note(ctx, syncing, nil)
			continue
		}
		wait = max(wait, c.pause())
		// This comes after the census, so no lease is retired merely for being newer than the list.
		found, failures := t.discover(ctx, c.scope.Prefixes)
		var err error
		if c != previous || !found.equal(synced) {
			if err = t.sync(ctx, c, previous, found); err != nil {
				found = nil
			}
			previous, synced = c, found
		}
		if t.census.Load() == nil || ctx.Err() != nil {
			t.resign() // again, to take back whatever this round published
			continue
		}
		t.board.Replace(problemDiscover, failures)
		t.report(ctx, problemKeys, err)
		if len(found) == 0 { // one bad prefix among good ones is no fault of this worker's
			err = errors.Join(append(slices.Collect(maps.Values(failures)), err)...)
		}
		if t.note(ctx, syncing, err); err != nil || len(failures) > 0 {
			wait = retry.Next()
		} else {
			retry.Reset()
		}
	}
}

func (t *Taker) discover(ctx context.Context, prefixes []string) (found discovery, failures map[string]error) {
	ctx, cancel := context.WithTimeout(ctx, discoverTimeout)
	defer cancel()
	found, failures = discovery{}, map[string]error{}
	var mu sync.Mutex
	_ = batch.Each(prefixes, func(prefix string) error {
		var specs []Spec
		err := guard.Call(func() (err error) {
			specs, err = t.keys.Discover(ctx, prefix)
			return err
		})
		specs = slices.Clone(specs)
		for i := range specs {
			specs[i].prefix = prefix
		}
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			failures[prefix] = err
		} else {
			found[prefix] = specs
		}
		return nil
	})
	return found, failures
}
