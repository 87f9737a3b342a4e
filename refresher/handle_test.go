package refresher_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

var space = refresher.Space{Kind: refresher.Leases, Group: "g"}

// A rig is a handle on lease "k", held by A, behind a store that can misbehave.
type rig struct {
	*testing.T
	ctx    context.Context
	store  *faulty.Store
	direct *refresher.Refresher
	handle *refresher.Handle
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, ctx: t.Context(), store: &faulty.Store{Inner: &memory.Store{}}}
		r.direct = refresher.New(r.store.Inner, space, time.Second)
		var err error
		r.handle, err = refresher.New(r.store, space, time.Second).Create(r.ctx, refresher.Lease{Key: "k", Owner: "A"})
		check.OK(t, err)
		test(r)
	})
}

func (r rig) stored() refresher.Lease {
	lease, err := r.direct.Get(r.ctx, "k")
	check.OK(r, err)
	return lease
}

// onFirstWrite lets hook decide the next write, and passes all other calls.
func (r rig) onFirstWrite(hook func(faulty.Call) error) {
	r.store.Set(func(_ context.Context, c faulty.Call) error {
		if !c.Writes() {
			return c.Send()
		}
		r.store.Set(nil)
		return hook(c)
	})
}

// holdWrites fails every write, and keeps them to be delivered late.
func (r rig) holdWrites() *[]faulty.Call {
	var held []faulty.Call
	r.store.Set(func(_ context.Context, c faulty.Call) error {
		held = append(held, c)
		return faulty.ErrInjected
	})
	return &held
}

func at(position string) refresher.Progress {
	return refresher.Progress{Checkpoint: refresher.Checkpoint{Position: position}}
}

func TestLostReplyIsRecognisedAndDatedFromTheAttemptThatLanded(t *testing.T) {
	withRig(t, func(r rig) {
		time.Sleep(time.Second)
		sent := time.Now()
		r.onFirstWrite(func(c faulty.Call) error {
			check.OK(r, c.Send())
			time.Sleep(900 * time.Millisecond)
			return faulty.ErrInjected
		})
		check.OK(r, r.handle.Renew(r.ctx))
		check.Equal(r, "counter", r.stored().Counter, 1)
		check.Equal(r, "sent", r.handle.Sent(), sent)
	})
}

func TestClientThatRetriesByItselfCausesNoFalseLoss(t *testing.T) {
	withRig(t, func(r rig) {
		sent := time.Now()
		r.onFirstWrite(func(c faulty.Call) error {
			check.OK(r, c.Send())
			time.Sleep(500 * time.Millisecond)
			return c.Send()
		})
		check.OK(r, r.handle.Update(r.ctx, at("7")))
		check.Equal(r, "row", r.handle.Lease(), r.stored())
		check.Equal(r, "sent", r.handle.Sent(), sent)
	})
}

func TestOwnWriteIDOnAStolenLeaseIsNoProof(t *testing.T) {
	for name, steal := range map[string]func(*refresher.Lease){
		"new owner and counter": func(l *refresher.Lease) { l.Owner, l.Counter = "java", l.Counter+1 },
		"new owner alone":       func(l *refresher.Lease) { l.Owner = "java" },
		"new counter alone":     func(l *refresher.Lease) { l.Counter += 2 },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r rig) {
				r.onFirstWrite(func(c faulty.Call) error {
					check.OK(r, c.Send())
					stolen := c.Next
					steal(&stolen)
					check.OK(r, r.store.Inner.Swap(r.ctx, space, c.Next, stolen))
					return faulty.ErrInjected
				})
				check.Is(r, r.handle.Renew(r.ctx), refresher.ErrConflict)
			})
		})
	}
}

func TestDelayedCheckpointNeverReplacesANewerOne(t *testing.T) {
	for name, landsFirst := range map[string]bool{"it arrives after": false, "it arrives just before": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r rig) {
				held := r.holdWrites()
				check.Is(r, r.handle.Update(r.ctx, at("100")), refresher.ErrUnavailable)
				r.store.Set(nil)
				if landsFirst {
					check.OK(r, (*held)[1].Send())
				}
				check.OK(r, r.handle.Update(r.ctx, at("200")))
				for _, late := range *held {
					check.Is(r, late.Send(), refresher.ErrConflict)
				}
				check.Equal(r, "checkpoint", r.stored().Checkpoint.Position, "200")
			})
		})
	}
}

func TestReleaseUndoesATakeOfUnknownOutcome(t *testing.T) {
	for name, want := range map[string]string{"it landed": "", "it is still in flight": "A"} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r rig) {
				held := r.holdWrites()
				check.Is(r, r.handle.Take(r.ctx, "B"), refresher.ErrUnavailable)
				r.store.Set(nil)
				if want == "" {
					check.OK(r, (*held)[0].Send())
				}
				check.OK(r, r.handle.Release(r.ctx, "B", refresher.Parting{}))
				check.Is(r, (*held)[1].Send(), refresher.ErrConflict)
				check.Equal(r, "owner", r.stored().Owner, want)
			})
		})
	}
}

func TestEveryCallHasADeadline(t *testing.T) {
	withRig(t, func(r rig) {
		r.store.Set(func(ctx context.Context, _ faulty.Call) error {
			<-ctx.Done()
			return ctx.Err()
		})
		hanging := refresher.New(r.store, space, time.Second)
		_, getErr := hanging.Get(r.ctx, "k")
		_, listErr := hanging.List(r.ctx, refresher.Eventual)
		_, createErr := hanging.Create(r.ctx, refresher.Lease{Key: "new"})
		for _, err := range []error{getErr, listErr, createErr, r.handle.Renew(r.ctx), r.handle.Delete(r.ctx)} {
			check.Is(r, err, context.DeadlineExceeded)
		}
	})
}

func TestBadValuesAreRefusedBeforeAnyWrite(t *testing.T) {
	fields := func(name, value string) refresher.Progress {
		return refresher.Progress{Fields: map[string]string{name: value}}
	}
	for word, lease := range map[string]refresher.Lease{
		"lease key: it is empty": {},
		"513 bytes":              {Key: strings.Repeat("k", 513)},
		"not UTF-8":              {Key: "\xff"},
		"parent key":             {Key: "new", Parents: []string{""}},
		"101 parents":            {Key: "new", Parents: make([]string, 101)},
		"checkpoint position":    {Key: "new", Progress: at("\xfe")},
		"checkpoint time":        {Key: "new", Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Time: time.Unix(1<<40, 0)}}},
		"field name":             {Key: "new", Progress: fields("", "v")},
		"value is not UTF-8":     {Key: "new", Progress: fields("n", "\xff")},
		"65537 bytes":            {Key: "new", Progress: fields("n", strings.Repeat("v", refresher.MaxFields))},
	} {
		withRig(t, func(r rig) {
			held := r.holdWrites()
			_, err := refresher.New(r.store, space, time.Second).Create(r.ctx, lease)
			check.Is(r, err, refresher.ErrInvalid, word)
			check.Equal(r, "calls", len(*held), 0)
		})
	}
}

func TestWaitingForParents(t *testing.T) {
	withRig(t, func(r rig) {
		for _, lease := range []refresher.Lease{
			{Key: "done", Progress: at(refresher.ShardEnd)}, {Key: "retired", Retired: true},
			{Key: "free", Parents: []string{"done", "gone"}},
			{Key: "of retired", Parents: []string{"retired"}},
			{Key: "merge", Parents: []string{"done", "k"}},
			{Key: "of broken", Parents: []string{"broken"}},
			{Key: "of unlisted", Parents: []string{"unlisted"}},
		} {
			_, err := r.direct.Create(r.ctx, lease)
			check.OK(r, err)
		}
		listing, err := r.direct.List(r.ctx, refresher.Consistent)
		check.OK(r, err)
		listing.Unreadable = map[string]error{"broken": refresher.ErrUnreadable}
		_, err = r.direct.Create(r.ctx, refresher.Lease{Key: "unlisted"})
		check.OK(r, err)

		waiting, err := r.direct.Waiting(r.ctx, listing)
		check.OK(r, err)
		check.Equal(r, "waiting", waiting, map[string]string{"merge": "k", "of retired": "retired", "of broken": "broken", "of unlisted": "unlisted"})
	})
}

func TestIdentitySurvivesAnyWorkerID(t *testing.T) {
	for _, id := range []string{"a", "~", "a~ABCDEFGHIJ1", "a\nb", "日本~語", "7"} {
		identity := refresher.NewIdentity(id)
		for _, identity.Join = range []int{1, 27, 234567} {
			check.Equal(t, "identity", refresher.ParseIdentity(identity.Key()), identity)
		}
	}
	check.Equal(t, "a KCL owner", refresher.ParseIdentity("host:1234~x"), refresher.Identity{ID: "host:1234~x"})
}

func TestWriteQueuedBehindAnAssignmentIsRefused(t *testing.T) {
	withRig(t, func(r rig) {
		check.OK(r, r.handle.Release(r.ctx, "A", refresher.Parting{For: "java", Assign: true}))
		assigned := r.stored()
		check.Equal(r, "owner", assigned.Owner, "java")
		check.Is(r, r.handle.Update(r.ctx, refresher.Progress{}), refresher.ErrConflict)
		check.Is(r, r.handle.Commit(r.ctx, refresher.Progress{}, func(context.Context, refresher.Space, refresher.Lease, refresher.Lease) error { return nil }), refresher.ErrConflict)
		check.Equal(r, "row", r.stored(), assigned)
	})
}

func TestUnansweredWriteIsSentAgainAndDatedFromTheFirstRequest(t *testing.T) {
	for name, lands := range map[string]bool{"the request was lost": false, "the reply was lost": true} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r rig) {
				var first atomic.Bool
				r.store.Set(func(ctx context.Context, c faulty.Call) error {
					if first.Swap(true) {
						return c.Send()
					}
					if lands {
						_ = c.Send() // the counter shows it
					}
					<-ctx.Done()
					return faulty.ErrInjected
				})
				sent := time.Now()
				check.OK(r, r.handle.Update(r.ctx, at("7")))
				check.Equal(r, "time taken", time.Since(sent), time.Second/6)
				check.Equal(r, "sent", r.handle.Sent(), sent)
				check.Equal(r, "row", r.handle.Lease(), r.stored())
				check.Equal(r, "counter", r.stored().Counter, 1)
			})
		})
	}
}

func TestLateAnswerCountsThoughARepeatFoundTheRowTaken(t *testing.T) {
	withRig(t, func(r rig) {
		r.onFirstWrite(func(c faulty.Call) error {
			defer time.Sleep(900 * time.Millisecond)
			return errors.Join(c.Send(), r.direct.Handle(c.Next).Take(r.ctx, "B"))
		})
		check.OK(r, r.handle.Release(r.ctx, "A", refresher.Parting{}))
	})
}

func TestCreateAndTransactionAreSentOnce(t *testing.T) {
	withRig(t, func(r rig) {
		var requests atomic.Int32
		hang := func(ctx context.Context) error {
			requests.Add(1)
			<-ctx.Done()
			return faulty.ErrInjected
		}
		r.store.Set(func(ctx context.Context, _ faulty.Call) error { return hang(ctx) })
		_, err := refresher.New(r.store, space, time.Second).Create(r.ctx, refresher.Lease{Key: "new"})
		check.Is(r, err, refresher.ErrUnavailable)
		err = r.handle.Commit(r.ctx, at("7"), func(ctx context.Context, _ refresher.Space, _, _ refresher.Lease) error { return hang(ctx) })
		check.Is(r, err, refresher.ErrUnavailable)
		check.Equal(r, "requests", requests.Load(), 2)
	})
}

func TestUnderThrottlingRenewalsGoFirstThenMovesThenTheOldest(t *testing.T) {
	withRig(t, func(r rig) {
		rows, handles := refresher.New(r.store, space, time.Second), map[string]*refresher.Handle{}
		for _, key := range []string{"old", "new", "released"} {
			var err error
			handles[key], err = rows.Create(r.ctx, refresher.Lease{Key: key, Owner: "A"})
			check.OK(r, err)
			time.Sleep(time.Second)
		}
		r.store.Set(faulty.FailIf(refresher.ErrThrottled, faulty.Call.Writes))
		for range 3 {
			check.Is(r, handles["released"].Update(r.ctx, at("1")), refresher.ErrThrottled)
		}
		order := make(chan string, 4)
		r.store.Set(func(_ context.Context, c faulty.Call) error {
			order <- c.Key + c.Next.Checkpoint.Position
			return c.Send()
		})
		var writes errgroup.Group
		for _, write := range []func() error{
			func() error { return handles["new"].Update(r.ctx, at("2")) },
			func() error { return handles["old"].Update(r.ctx, at("2")) },
			func() error { return handles["released"].Release(r.ctx, "A", refresher.Parting{}) },
			func() error { return handles["new"].Renew(r.ctx) },
		} {
			writes.Go(write)
			synctest.Wait()
		}
		check.OK(r, writes.Wait())
		check.Equal(r, "order", []string{<-order, <-order, <-order, <-order}, []string{"new", "released", "old2", "new2"})
	})
}
