package landlord

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func (p *process) listed() (text string) {
	infos, err := p.List(p.rig.ctx)
	check.OK(p.rig, err)
	for _, info := range infos {
		text += fmt.Sprint(info.Name, ":", info.Expired, " ")
	}
	return text
}

func TestReapingFreesOnlyExpiredLeasesAndKeepsTheFence(t *testing.T) {
	run(t, func(r *rig) {
		m, _ := r.manager()
		a, reaper := r.process("a"), r.process("reaper")
		check.OK(r, a.take("dead", Any).Cancel(r.ctx))
		dead := a.take("dead", Any)
		check.OK(r, dead.SetFields(r.ctx, map[string]string{"disk": "7"}))
		check.OK(r, a.take("free", Any).Cancel(r.ctx))
		m.RenewFor(a.take("live", Any), Forever)
		a.take("long", time.Hour)
		check.Equal(r, "at first", reaper.listed(), "dead:false live:false long:false ")
		r.sleep(10 * second)
		check.Equal(r, "later", reaper.listed(), "dead:true live:false long:false ")

		var freed []string
		n, err := reaper.Reap(r.ctx, func(ctx context.Context, info Info) error {
			freed = append(freed, fmt.Sprint(info.Name, info.Fence, info.Holder, info.Fields))
			other := r.process("b")
			for range 60 {
				r.only(other.try("dead"), ErrHeld)
				time.Sleep(second)
			}
			return ctx.Err()
		})
		check.OK(r, err)
		check.Equal(r, "reaped", fmt.Sprint(n, freed), "1 [dead2amap[disk:7]]")
		check.Equal(r, "afterwards", reaper.listed(), "live:false long:false ")
		next := a.take("dead", Any)
		_, untidy := next.Predecessor()
		check.Equal(r, "next fence", fmt.Sprint(next.Fence(), untidy), "3 false")
	})
}

type wrongClock struct{ *faulty.Store }

func (wrongClock) Now() time.Time { return time.Now().Add(time.Hour) }

func TestANewReaperWatchesWhatLooksOverdueAndTheDatesDecideNothing(t *testing.T) {
	run(t, func(r *rig) {
		m, _ := r.manager()
		a := r.process("a")
		for i := range 200 {
			a.take(fmt.Sprint("dead", i), Any)
		}
		live := a.take("live", Any)
		m.RenewFor(live, Forever)
		reaper, err := New(Config{Store: wrongClock{a.link}})
		check.OK(r, err)
		n, err := reaper.Reap(r.ctx, nil)
		check.OK(r, err)
		check.Equal(r, "reaped, and when", fmt.Sprint(n, r.now()), "200 10s")
		check.OK(r, live.Renew(r.ctx, Any))
	})
}

func TestALongLeaseIsLeftToALaterReaper(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", time.Hour)
		for hour, want := range []int{0, 0, 1} {
			r.sleep(time.Duration(hour)*time.Hour - r.now())
			n, err := r.process("reaper").on("host").Reap(r.ctx, nil)
			check.OK(r, err)
			check.Equal(r, "reaped, and when", fmt.Sprint(n, r.now().Round(second)), fmt.Sprint(want, time.Duration(hour)*time.Hour))
		}
	})
}

func TestALeaseIsReapedAgainIfFreeingFails(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", Any)
		reaper, errBusy := r.process("reaper"), errors.New("busy")
		for _, c := range []struct {
			free  func(context.Context, Info) error
			words string
		}{
			{func(context.Context, Info) error { return errBusy }, "busy"},
			{func(context.Context, Info) error { panic("broken") }, "panic: broken"},
			{func(ctx context.Context, _ Info) error {
				reaper.failWrites()
				<-ctx.Done()
				reaper.heal()
				return context.Cause(ctx)
			}, "expired"},
		} {
			r.sleep(time.Minute)
			n, err := reaper.Reap(r.ctx, c.free)
			check.Contains(r, fmt.Sprint(n, err), `0 reaping "x"`, c.words)
		}
		r.sleep(time.Minute)
		n, err := reaper.Reap(r.ctx, func(_ context.Context, info Info) error {
			check.Equal(r, "holder", info.Holder, "a")
			return nil
		})
		check.Equal(r, "at last", fmt.Sprint(n, err), "1 <nil>")
	})
}

func TestAnUnreadableRowIsNamedAndHidesNoOther(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		p.take("x", Any)
		r.sleep(time.Minute)
		p.link.Set(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.List {
				c.Listing.Unreadable = map[string]error{"bad": fmt.Errorf("%w bad", refresher.ErrUnreadable)}
			}
			return err
		})
		infos, err := p.List(r.ctx)
		check.Is(r, err, refresher.ErrUnreadable, "bad")
		n, err := p.Reap(r.ctx, nil)
		r.only(err, ErrStore)
		check.Equal(r, "listed and reaped", fmt.Sprint(len(infos), n), "1 1")
	})
}
