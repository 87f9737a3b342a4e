package taker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/refresher"
)

// A Spec describes a lease that should exist.
type Spec struct {
	Key string
	// Parents are the keys whose leases must finish before this one runs.
	Parents []string
	// Start is the checkpoint that a new lease begins with.
	Start refresher.Checkpoint
	// HashRange is a Kinesis shard's, for a KCL table.
	HashRange refresher.HashRange
	// Empty says that nothing follows Start, as in a shard that had ended by then. Such a key
	// gets no row, unless an ancestor has yet to finish, and holds no child up.
	Empty bool

	prefix string // that it was discovered under
}

// Keys says which leases should exist.
type Keys struct {
	// Discover returns every lease that should exist now under a prefix. One
	// that it leaves out is retired, so it must fail rather than return a part.
	Discover func(ctx context.Context, prefix string) ([]Spec, error)
	// Forget, unless nil, is given what a key that was left out last held. If it
	// reports that the key never returns, the row is deleted. With Forget, keys are taken to
	// go parents first, so the child of a finished key that is listed is not retired.
	Forget func(key string, last refresher.Progress) bool
}

// Check returns a [refresher.ErrInvalid] unless a worker with the prefix can use the spec.
func (s Spec) Check(prefix string) error {
	if err := s.Lease(prefix).Check(); err != nil {
		return err
	}
	if !strings.HasPrefix(s.Key, prefix) {
		return fmt.Errorf("%w lease key %q: it does not begin with the key prefix %q", refresher.ErrInvalid, s.Key, prefix)
	}
	return nil
}

func (s Spec) equal(other Spec) bool {
	return s.Key == other.Key && s.prefix == other.prefix && slices.Equal(s.Parents, other.Parents) &&
		s.Start.Equal(other.Start) && s.Empty == other.Empty
}

// Lease returns the row with which the key begins.
func (s Spec) Lease(prefix string) refresher.Lease {
	return refresher.Lease{Key: s.Key, PrefixLen: len(prefix), Parents: s.Parents, HashRange: s.HashRange, Progress: refresher.Progress{Checkpoint: s.Start}}
}

var errAncestry = fmt.Errorf("%w parents: an ancestor was refused, or is its own descendant", refresher.ErrInvalid)

// byGeneration orders specs so that parents come first, because a child whose
// parent has no row is free to run.
func byGeneration(specs []Spec, check func(Spec) error) (generations [][]Spec, refused map[string]error) {
	refused = map[string]error{}
	byKey := make(map[string]Spec, len(specs))
	for _, spec := range specs {
		byKey[spec.Key] = spec
	}
	children, unplaced := map[string][]string{}, map[string]int{}
	var ready []Spec
	for key, spec := range byKey {
		if err := check(spec); err != nil {
			refused[key] = err
			continue
		}
		for _, parent := range spec.Parents {
			if _, listed := byKey[parent]; listed {
				children[parent] = append(children[parent], key)
				unplaced[key]++
			}
		}
		if unplaced[key] == 0 {
			ready = append(ready, spec)
		}
	}
	for len(ready) > 0 {
		generation := ready
		generations, ready = append(generations, generation), nil
		for _, spec := range generation {
			for _, child := range children[spec.Key] {
				if unplaced[child]--; unplaced[child] == 0 {
					ready = append(ready, byKey[child])
				}
			}
		}
	}
	for key, parents := range unplaced {
		if parents > 0 {
			refused[key] = errAncestry
		}
	}
	return generations, refused
}
