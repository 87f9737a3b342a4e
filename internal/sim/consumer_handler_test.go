package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

// habits are how the handlers of one run behave. The odds are for each call, while the network is faulty.
type habits struct {
	PerRecord                       time.Duration
	Fail, Panic, Pause, Stall, Part float64
	Commits                         bool
}

var (
	errFlaky  = errors.New("failing by chance")
	errPoison = errors.New("poison")
)

// A simHandler handles one holding.
type simHandler struct {
	sim   *consumerSim
	h     *holding
	shard *consumer.Shard
}

func (s *consumerSim) opener(w *consumerNode) func(context.Context, *consumer.Shard) (consumer.ShardHandler, error) {
	return func(ctx context.Context, shard *consumer.Shard) (consumer.ShardHandler, error) {
		if s.mishap(s.habits.Fail) {
			return nil, errFlaky
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		h := s.holdingOf(w, shard)
		h.ctx = ctx
		return &simHandler{s, h, shard}, nil
	}
}

// holdingOf returns one that does not count, if the lease has passed on already. It needs s.mu.
func (s *consumerSim) holdingOf(w *consumerNode, shard *consumer.Shard) *holding {
	sh := s.shard(shard.ID)
	if h := sh.holder; h != nil && h.worker == w && h.fence <= shard.Fence() {
		return h
	}
	return newHolding(sh, w, 0)
}

func (s *consumerSim) mishap(odds float64) bool {
	return s.network.faulty.Load() && s.chance.odds(odds)
}

func (c *simHandler) Close(context.Context, consumer.Reason) error {
	if c.sim.mishap(c.sim.habits.Fail) {
		return errFlaky
	}
	return nil
}

func (c *simHandler) Handle(ctx context.Context, batch consumer.Batch) error {
	s, records := c.sim, slices.Clone(batch.Records)
	clear(batch.Records) // they are the handler's to spoil
	entries := c.begin(records)
	defer c.end(entries)
	c.h.worker.thaw()
	pace.Sleep(ctx, time.Duration(len(records))*s.habits.PerRecord)

	if err := c.misbehave(ctx, records, entries); err != nil {
		return err
	}
	switch {
	case s.habits.Commits:
		return c.commit(ctx, records, entries)
	case s.cfg.ManualAck:
		c.each(entries, c.h.accept)
		for i := range records {
			s.later(s.chance.between(0, s.d/5), func() { c.ack(records[i], entries[i]) })
		}
	default:
		c.each(entries, c.h.finish)
	}
	return nil
}

func (c *simHandler) begin(records []consumer.Record) (entries []*entry) {
	s, h := c.sim, c.h
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range records {
		entries = append(entries, h.shard.entryOf(record))
	}
	if h.calls++; h.calls > 1 {
		consumerReached.mark("calls overlapped")
	}
	if h.counts() {
		s.checkCall(h, entries)
	}
	for _, e := range entries {
		h.inCall[e.key] = true
	}
	return entries
}

func (c *simHandler) end(entries []*entry) {
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	c.h.calls--
	for _, e := range entries {
		delete(c.h.inCall, e.key)
	}
}

func (c *simHandler) each(entries []*entry, do func(*entry)) {
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	for _, e := range entries {
		do(e)
	}
}

func (c *simHandler) ack(record consumer.Record, e *entry) {
	c.each([]*entry{e}, c.h.finish)
	if err := c.shard.Ack(record); errors.Is(err, refresher.ErrInvalid) {
		c.sim.T.Errorf("no loss: the acknowledgement of %v is refused: %v", e, err)
	}
}

// ackLate acknowledges the records of a call that has failed. They may have been dropped or delivered again by now.
func (c *simHandler) ackLate(records []consumer.Record, entries []*entry) {
	c.each(entries, func(e *entry) {
		if c.h.counts() {
			e.done, e.everAccepted = true, true
		}
	})
	_ = c.shard.Ack(records...) // fails only if the lease is gone
}

// misbehave returns the error that the call is to fail with, if any.
func (c *simHandler) misbehave(ctx context.Context, records []consumer.Record, entries []*entry) (err error) {
	s := c.sim
	if s.mishap(s.habits.Pause) {
		return consumer.RetryAfter(errFlaky, s.chance.between(0, 2*s.d))
	}
	blamed := true // even if it panics
	defer func() {
		if blamed && len(entries) == 1 {
			c.each(entries, func(e *entry) { e.failures++ })
		}
	}()
	poisoned := false
	c.each(entries, func(e *entry) { poisoned = poisoned || e.poison && !s.mended })
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case poisoned && s.permanent:
		return consumer.Permanent(errPoison)
	case poisoned:
		return errPoison
	case s.mishap(s.habits.Fail):
		if s.cfg.ManualAck && !s.habits.Commits && s.chance.odds(0.3) {
			s.later(s.chance.between(0, s.d), func() { c.ackLate(records, entries) })
		}
		return errFlaky
	case s.mishap(s.habits.Panic):
		consumerReached.mark("a call panicked")
		panic("boom")
	case s.mishap(s.habits.Stall):
		<-ctx.Done()
		return ctx.Err()
	case s.mishap(s.habits.Part) && !s.habits.Commits:
		for i := range records {
			if s.chance.odds(0.7) {
				consumerReached.mark("a call acknowledged some records and failed")
				c.ack(records[i], entries[i])
			}
		}
		return errFlaky
	}
	blamed = false
	return nil
}

// commit sends a transaction for each few records, over the faulty network.
func (c *simHandler) commit(ctx context.Context, records []consumer.Record, entries []*entry) error {
	s, w := c.sim, c.h.worker
	for len(records) > 0 {
		n := 1 + s.chance.intN(len(records))
		covered, landed := entries[:n], make(chan bool, 1)
		wire := s.connect(w, s.Store.Transaction(func() error {
			s.committed(c.h, covered)
			landed <- true
			return nil
		}))
		err := c.shard.Commit(ctx, records[n-1], func(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
			if w.store.Dead.Load() {
				return faulty.ErrInjected
			}
			err := wire.Swap(ctx, space, old, next)
			if err != nil && len(landed) > 0 {
				consumerReached.mark("a commit landed and its reply was lost")
			}
			return err
		})
		if err != nil {
			if ctx.Err() != nil && len(entries) == 1 {
				c.each(entries, func(e *entry) { e.failures++ })
			}
			return fmt.Errorf("an error that hides its cause: %s", err.Error())
		}
		records, entries = records[n:], entries[n:]
	}
	return nil
}

func (s *consumerSim) deadLetters(w *consumerNode) func(context.Context, *consumer.Shard, consumer.Record, error) error {
	return func(_ context.Context, shard *consumer.Shard, record consumer.Record, _ error) error {
		if s.mishap(0.3) {
			return errors.New("the queue is down")
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		h := s.holdingOf(w, shard)
		e := h.shard.entryOf(record)
		if h.counts() {
			s.checkDeadLetter(e)
			s.checkOrder(h, e, nil)
		}
		h.finish(e)
		return nil
	}
}
