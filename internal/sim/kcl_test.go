package sim

import (
	"context"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

const kclID = "java"

// A kclWorker treats the lease rows as KCL 2 does. It is in no roster, asks for
// nothing, and leaves attributes that it does not know, the write id among them.
type kclWorker struct {
	*sim
	store *faulty.Store
	seen  map[string]sighting
}

type sighting struct {
	counter int64
	since   time.Time
}

// A kclTable says that it has KCL's layout.
type kclTable struct{ refresher.Store }

func (t kclTable) Open(ctx context.Context, kinds ...refresher.Kind) (refresher.Traits, error) {
	_, err := t.Store.Open(ctx, kinds...)
	return refresher.Traits{KCL: true}, err
}

var leaseSpace = refresher.Space{Kind: refresher.Leases, Group: "default"}

func (s *sim) runKCL(ctx context.Context) {
	k := kclWorker{sim: s, store: &faulty.Store{Inner: s.Store}, seen: map[string]sighting{}}
	self := &fleet.Worker{ID: kclID, Name: kclID}
	k.store.Set(func(_ context.Context, c faulty.Call) error {
		send := c.Send
		c.Send = func() error { return s.Apply(self, withSend(c, send)) }
		return s.ledger.recording(c)()
	})
	for pace.Sleep(ctx, s.chance.between(s.d/5, s.d/3)) {
		k.round(context.WithoutCancel(ctx))
	}
}

func withSend(c faulty.Call, send func() error) faulty.Call {
	c.Send = send
	return c
}

func (k kclWorker) round(ctx context.Context) {
	listing, _ := k.Rows(refresher.Leases).List(ctx, refresher.Consistent)
	waiting, _ := k.Rows(refresher.Leases).Waiting(ctx, listing)
	held := 0
	var stealable []refresher.Lease
	for _, lease := range listing.Leases {
		if last, known := k.seen[lease.Key]; !known || last.counter != lease.Counter {
			k.seen[lease.Key] = sighting{lease.Counter, time.Now()}
		}
		switch {
		case lease.Closed() || waiting[lease.Key] != "" || lease.Owner == "":
		case lease.Owner == kclID:
			held++
			k.write(ctx, lease)
		case time.Since(k.seen[lease.Key].since) > k.d:
			// This is no theft, so the holder's context must have ended.
			reached.mark("KCL took an expired lease")
			k.Note("java takes the expired %s", lease.Key)
			k.write(ctx, lease)
		default:
			stealable = append(stealable, lease)
		}
	}
	if held < len(stealable) && k.chance.odds(0.3) {
		lease := pick(k.chance, stealable...)
		reached.mark("KCL stole a lease")
		k.Note("java steals %s", lease.Key)
		k.Excuse(lease.Key, lease.Counter+1)
		k.write(ctx, lease)
	}
}

func (k kclWorker) write(ctx context.Context, old refresher.Lease) {
	next := old.Clone()
	next.Owner, next.Counter = kclID, old.Counter+1
	_ = k.store.Swap(ctx, leaseSpace, old, next) // the next round shows the outcome
}
