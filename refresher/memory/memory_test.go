package memory_test

import (
	"errors"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
	"github.com/shardlease/shardlease/refresher/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) refresher.Store { return &memory.Store{} })
}

func TestTransactionAppliesBothWritesOrNeither(t *testing.T) {
	store, space, ctx := &memory.Store{}, refresher.Space{Kind: refresher.Leases}, t.Context()
	old, next := refresher.Lease{Key: "k"}, refresher.Lease{Key: "k", Counter: 1}
	check.OK(t, store.Create(ctx, space, old))

	refusal := errors.New("no funds")
	err := store.Transaction(func() error { return refusal })(ctx, space, old, next)
	check.Is(t, err, refusal)
	check.Is(t, err, refresher.ErrRejected)

	applied := 0
	count := store.Transaction(func() error {
		applied++
		return nil
	})
	check.OK(t, count(ctx, space, old, next))
	check.Is(t, count(ctx, space, old, next), refresher.ErrConflict)
	check.Equal(t, "applied", applied, 1)
}
