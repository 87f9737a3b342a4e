package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/machineid"
	"github.com/shardlease/shardlease/refresher"
)

var idsReached = marks{counts: map[string]int{
	"an id was issued": 0, "an id was issued after its lease had ended": 0, "a machine id went to another instance": 0,
	"an expired machine id was taken": 0, "none was left": 0, "a skew was refused": 0, "a clock was set back": 0,
}}

// Ticks are long and each is used, so that owners whose times overlap are sure to collide.
const tick = 200 * time.Millisecond

// A snowflake is a generated id.
type snowflake struct {
	time              int64
	machine, sequence int
}

// A mint is six instances that share four machine ids.
type mint struct {
	*timedSim
	// Guarded by mu.
	issued    map[snowflake]string
	watermark map[string]time.Time
	holders   map[string]context.Context
}

type minter struct {
	*host
	name   string
	stable bool
	skew   atomic.Int64
	issued atomic.Int64
}

func TestMachineIDSimulation(t *testing.T) {
	simulateTimed(t, &idsReached, func(s *timedSim) {
		m := &mint{timedSim: s, issued: map[snowflake]string{}, watermark: map[string]time.Time{}, holders: map[string]context.Context{}}
		s.landed = m.landed
		spread := pick(s.script, s.d, 20*time.Second, 3*time.Minute)
		ctx, stop := context.WithCancel(context.Background())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		var minters []*minter
		for i := range 6 {
			// The last is a namesake.
			in := &minter{host: s.addHost(), name: fmt.Sprint("i", i%5), stable: i == 1}
			in.skew.Store(int64(s.script.between(-spread, spread)))
			minters = append(minters, in)
			running.Go(func() {
				for pace.Sleep(ctx, s.chance.between(0, s.d)) {
					m.live(ctx, in)
				}
			})
		}
		s.disturb(40*s.d, func() {
			step := s.script.between(-spread, spread/2)
			if pick(s.script, minters...).skew.Add(int64(step)); step < 0 {
				idsReached.mark("a clock was set back")
			}
		})

		// Once the clocks agree and are past every watermark, everyone issues again.
		for _, in := range minters {
			in.skew.Store(int64(30 * time.Minute))
			in.issued.Store(0)
		}
		for _, in := range minters {
			s.Await(in.name+" issuing", 200*s.d, func() bool { return in.issued.Load() > 0 })
		}
	})
}

func (m *mint) landed(old, next refresher.Lease) {
	if next.Timed.Watermark.Before(m.watermark[next.Key]) {
		m.T.Errorf("watermark: that of %s falls from %v to %v", next.Key, m.watermark[next.Key], next.Timed.Watermark)
	}
	m.watermark[next.Key] = next.Timed.Watermark
	if old.Timed == nil || old.Owner == next.Owner {
		return
	}
	if holder := m.holders[next.Key]; holder != nil && holder.Err() == nil {
		m.T.Errorf("one holder: %s passes on while %s is live", next.Key, old.Timed.Holder)
	}
	if old.Owner != "" && next.Owner != "" {
		idsReached.mark("an expired machine id was taken")
	}
	if old.Timed.Holder != next.Timed.Holder {
		idsReached.mark("a machine id went to another instance")
	}
}

// live is one process, from its start to its crash or exit.
func (m *mint) live(ctx context.Context, in *minter) {
	process := &faulty.Store{Inner: in.store}
	lease, err := machineid.Acquire(ctx, machineid.Config{
		Store: process, Instance: in.name, Stable: in.stable, IDs: 4, Tick: tick, LeaseDuration: in.local(m.d), Logger: zap.NewNop(),
		Clock: func() time.Time { return time.Now().Add(time.Duration(in.skew.Load())) },
	})
	if err != nil {
		markRefusal(err)
		return
	}
	m.locked(func() {
		if lease.Err() == nil {
			m.holders[fmt.Sprint(lease.ID())] = lease.Context()
		}
	})
	life, die := context.WithTimeout(ctx, m.chance.between(0, 6*m.d))
	defer die()
	m.generate(life, in, lease)
	if m.chance.odds(0.5) {
		process.Dead.Store(true)
		<-lease.Context().Done()
	}
	_ = lease.Release(context.Background()) // if it fails, the id expires
}

func markRefusal(err error) {
	if errors.Is(err, machineid.ErrExhausted) {
		idsReached.mark("none was left")
	} else if errors.Is(err, machineid.ErrSkew) {
		idsReached.mark("a skew was refused")
	}
}

func (m *mint) generate(ctx context.Context, in *minter, lease *machineid.Lease) {
	for id := (snowflake{machine: lease.ID()}); pace.Sleep(ctx, tick/2); {
		now, err := lease.Now(ctx)
		if err != nil {
			markRefusal(err)
			return
		}
		if id.sequence++; now.UnixMilli() != id.time {
			id.time, id.sequence = now.UnixMilli(), 0
		}
		// The worst place to freeze: between the check and the use.
		if in.thaw(); lease.Err() != nil {
			idsReached.mark("an id was issued after its lease had ended")
		}
		idsReached.mark("an id was issued")
		in.issued.Add(1)
		m.locked(func() {
			if earlier, twice := m.issued[id]; twice {
				m.T.Errorf("unique ids: %s issues %+v, as %s did", in.name, id, earlier)
			}
			m.issued[id] = in.name
		})
	}
}
