// Package scale says when a group is so large that only its leader lists the leases.
package scale

import "context"

// Limits are the sizes above which a group is large. All its workers must have the same.
type Limits struct {
	Workers int
	// Product is that of workers and leases.
	Product int
}

// In a large group, a crash would send a hundred workers to list every lease at once.
var usual = Limits{Workers: 200, Product: 200_000}

// With fewer workers than this, they list hardly more than a leader would.
const fewestInLargeGroup = 5

// Large reports whether a group is large.
func (l Limits) Large(workers, leases int) bool {
	return workers > l.Workers || workers*leases > l.Product && workers >= fewestInLargeGroup
}

type key struct{}

// With returns a context that carries limits to a worker's Run. With low ones, a test's small group behaves as a large one.
func With(ctx context.Context, limits Limits) context.Context {
	return context.WithValue(ctx, key{}, limits)
}

// From returns the limits that a worker is to use.
func From(ctx context.Context) Limits {
	if limits, ok := ctx.Value(key{}).(Limits); ok {
		return limits
	}
	return usual
}
