// Package batch makes many store calls side by side.
package batch

import "golang.org/x/sync/errgroup"

// At 10 ms a call this is 6,400 calls a second, well inside what a group's
// partition keys serve.
const width = 64

// NewGroup returns a group that runs a bounded number of functions at a time.
func NewGroup() *errgroup.Group {
	var group errgroup.Group
	group.SetLimit(width)
	return &group
}

// Each calls do for every item, whatever fails, and returns the first error.
func Each[T any](items []T, do func(T) error) error {
	group := NewGroup()
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
