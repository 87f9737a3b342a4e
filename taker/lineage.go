package taker

import (
	"slices"

	"github.com/shardlease/shardlease/refresher"
)

// inherit adapts the specs to a table that KCL has kept, where a missing row need
// not be a new lease. KCL deletes a finished parent's row while the source still
// lists it, and makes none for the shards that closed before its start. So a spec
// is dropped if a descendant has a row.
//
// One whose ancestor has a row starts at its oldest record, whatever start the
// spec gives: that ancestor may be far behind the start. A row that is no longer
// wanted may be anyone's ancestor.
func (s *keySync) inherit(generations [][]Spec) {
	hasRow := s.now.hasRow
	passed, lapsed := map[string]bool{}, map[string]bool{}
	for _, lease := range s.now.mine.Leases {
		lapsed[lease.Prefix()] = lapsed[lease.Prefix()] || !s.wanted[lease.Key]
	}
	for _, generation := range slices.Backward(generations) {
		for _, spec := range generation {
			for _, parent := range spec.Parents {
				passed[parent] = passed[parent] || passed[spec.Key] || hasRow(spec.Key)
			}
		}
	}
	continued := map[string]bool{}
	for g, generation := range generations {
		for i, spec := range generation {
			if lapsed[spec.prefix] || slices.ContainsFunc(spec.Parents, func(parent string) bool { return continued[parent] || hasRow(parent) }) {
				continued[spec.Key] = true
				generation[i].Empty = false
				generation[i].Start = refresher.Checkpoint{Position: refresher.TrimHorizon, Created: spec.Start.Created}
			}
		}
		generations[g] = slices.DeleteFunc(generation, func(spec Spec) bool { return passed[spec.Key] && !hasRow(spec.Key) })
	}
}

// dropEmpty leaves out the specs that need no row. One whose ancestor has yet to finish
// needs it, or its own children would not wait for that ancestor.
func (s *keySync) dropEmpty(generations [][]Spec) {
	unfinished := map[string]bool{}
	for g, generation := range generations {
		generations[g] = slices.DeleteFunc(generation, func(spec Spec) bool {
			waits := slices.ContainsFunc(spec.Parents, func(parent string) bool { return unfinished[parent] })
			if spec.Empty && !waits && !s.now.hasRow(spec.Key) {
				return true
			}
			row, _ := s.now.mine.Find(spec.Key)
			unfinished[spec.Key] = !row.Finished()
			return false
		})
	}
}

// notYetListed returns the descendants of finished leases that are still wanted. A holder
// creates its lease's children as soon as it ends, and the source may list them only later.
// Retiring one would take it for a shard that has expired unread.
func (s *keySync) notYetListed() map[string]bool {
	if s.keys.Forget == nil {
		return nil
	}
	unlistedChildren := map[string][]string{}
	var parents []string
	for _, lease := range s.now.mine.Leases {
		switch {
		case !s.wanted[lease.Key]:
			for _, parent := range lease.Parents {
				unlistedChildren[parent] = append(unlistedChildren[parent], lease.Key)
			}
		case lease.Finished():
			parents = append(parents, lease.Key)
		}
	}
	found := map[string]bool{}
	for i := 0; i < len(parents); i++ {
		for _, child := range unlistedChildren[parents[i]] {
			if !found[child] {
				found[child] = true
				parents = append(parents, child)
			}
		}
	}
	return found
}

// spent returns the finished leases that KCL's workers hold and nothing needs any
// more. KCL 2 counts them as work, and so would take no other. It would delete them
// itself, but only minutes after every child has had a record, which may be never.
// inherited are the specs that inherit has left.
func (s *keySync) spent(specs []Spec, inherited [][]Spec) (spent []refresher.Lease) {
	needed := map[string]bool{} // has an entry for each parent
	for _, spec := range specs {
		for _, parent := range spec.Parents {
			needed[parent] = false
		}
	}
	for _, spec := range slices.Concat(inherited...) {
		// KCL cannot end one parent of a merge unless the other has a row.
		_, waits := s.now.waiting[spec.Key]
		for _, parent := range spec.Parents {
			needed[parent] = needed[parent] || waits || !s.now.hasRow(spec.Key)
		}
	}
	for _, lease := range s.now.mine.Leases {
		if need, isParent := needed[lease.Key]; isParent && !need && lease.Finished() && refresher.IsKCLWorker(lease.Owner) {
			spent = append(spent, lease)
		}
	}
	return spent
}

func (c *census) hasRow(key string) bool {
	_, listed := c.mine.Find(key)
	return listed || c.mine.Unreadable[key] != nil
}
