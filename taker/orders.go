package taker

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// In a large group the leader alone lists, and leaves each worker an order. One round of
// orders stays within what the partition keys serve, and keeps the roster small.
const (
	orderedWorkers = 200
	orderedTakes   = 4096
	orderedAsks    = 1024
	orderSize      = 256
)

func (v view) large() bool { return v.limits.Large(len(v.workers), v.total) }

// issueOrders makes the stored orders those of the census's plan.
func (l *leader) issueOrders(ctx context.Context, c *census) error {
	orders := map[string]refresher.Order{}
	if c.large() {
		orders = c.orders()
	}
	if len(orders) == 0 && l.noOrders {
		return nil
	}
	rows := l.cfg.Rows(refresher.Orders)
	stored, err := rows.List(ctx, refresher.Consistent)
	if err != nil {
		return err
	}
	spent := slices.DeleteFunc(slices.Clone(stored.Leases), func(row refresher.Lease) bool {
		_, replaced := orders[row.Key]
		m, known := c.members[row.Key]
		return replaced || known && m.row.Worker.Pool != c.scope.Pool
	})
	// A conflict is with another leader, whose orders are as good.
	err = errors.Join(
		batch.Each(slices.Collect(maps.Keys(orders)), func(worker string) error {
			if row, exists := stored.Find(worker); exists {
				return unlessMoved(rows.Handle(row).SetOrder(ctx, orders[worker]))
			}
			_, err := rows.Create(ctx, refresher.Lease{Key: worker, Order: new(orders[worker])})
			return unlessMoved(err)
		}),
		batch.Each(spent, func(row refresher.Lease) error { return unlessMoved(rows.Handle(row).Delete(ctx)) }),
	)
	l.noOrders = err == nil && len(orders) == 0
	return err
}

// orders returns as much of the other workers' moves as fits in a round.
func (c *census) orders() map[string]refresher.Order {
	orders := map[string]refresher.Order{}
	takes, asks := orderedTakes, orderedAsks
	for w, moves := range c.plan.Moves {
		worker := c.planned[w]
		if worker.Key == c.self().Key || len(orders) == orderedWorkers {
			continue
		}
		order := refresher.Order{Ask: moves.Ask[:min(len(moves.Ask), asks, orderSize)]}
		for _, key := range moves.Take[:min(len(moves.Take), takes, orderSize-len(order.Ask))] {
			lease, _ := c.mine.Find(key)
			order.Take = append(order.Take, refresher.Want{Key: key, Holder: lease.Owner})
		}
		takes, asks = takes-len(order.Take), asks-len(order.Ask)
		// An empty order withdraws wants that no longer make sense.
		if len(order.Take)+len(order.Ask) > 0 || len(worker.Wants) > 0 {
			orders[worker.Key] = order
		}
	}
	return orders
}

func unlessMoved(err error) error {
	if refresher.Moved(err) {
		return nil
	}
	return err
}
