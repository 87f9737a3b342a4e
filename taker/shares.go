package taker

import (
	"sort"

	"github.com/shardlease/shardlease/refresher"
)

// A Worker is one of the live workers that share a set of leases.
type Worker struct {
	Key      string
	Standing Standing
	// Held is how many leases it holds.
	Held int
	// Wants are the leases it has asked for.
	Wants []refresher.Want
}

// Standing says how a worker takes part in balancing.
type Standing int

// The standings.
const (
	// Open workers take up to their share, and give what is above it.
	Open Standing = iota
	// Full workers give, but do not take.
	Full
	// Leaving workers give everything.
	Leaving
	// Silent workers neither give nor take: they are late with a renewal, or are
	// waiting to learn whether a namesake is dead.
	Silent
	// Foreign workers are KCL's. They take for themselves, and cannot be asked,
	// so what is above their share is stolen.
	Foreign
)

// limit is the largest share that the worker can be given by balancing.
func (w Worker) limit(total int) int {
	switch w.Standing {
	case Open:
		return total
	case Full, Foreign:
		return w.Held
	default:
		return 0
	}
}

// Shares divides total leases among the workers as evenly as their standings
// allow. A remainder goes first to those who hold it already, and then in the
// order given, so reaching the shares takes the fewest moves, and no move
// towards them changes them.
func Shares(workers []Worker, total int) []int {
	shares := make([]int, len(workers))
	for i, w := range workers {
		if w.Standing == Silent {
			shares[i] = w.Held
			total -= w.Held
		}
	}
	total = max(total, 0)
	filled := func(level int) (sum int) {
		for _, w := range workers {
			sum += min(w.limit(total), level)
		}
		return sum
	}
	level := sort.Search(total, func(level int) bool { return filled(level+1) > total })
	remainder := total - filled(level)
	for _, holdsExtra := range []bool{true, false} {
		for i, w := range workers {
			if w.Standing == Silent || (w.Held > level) != holdsExtra {
				continue
			}
			shares[i] = min(w.limit(total), level)
			if remainder > 0 && w.limit(total) > level {
				shares[i]++
				remainder--
			}
		}
	}
	return shares
}

// A Grant is a holder's decision to release a lease for the worker that asked.
type Grant struct {
	Key   string
	Asker string
}

// Grants returns the wants that workers[me] should meet, given which leases it
// can give. It gives only while it is above its share, and heeds only as many
// of an asker's wants as that asker is below its own. So plans made on an
// outdated roster cannot overshoot.
func Grants(workers []Worker, total, me int, canGive func(Grant) bool) []Grant {
	shares := Shares(workers, total)
	surplus := workers[me].Held - shares[me]
	var grants []Grant
	given := map[string]bool{}
	for i, asker := range workers {
		need := max(shares[i]-asker.Held, 0)
		for _, want := range asker.Wants[:min(need, len(asker.Wants))] {
			grant := Grant{Key: want.Key, Asker: asker.Key}
			if len(grants) < surplus && want.Holder == workers[me].Key && !given[want.Key] && canGive(grant) {
				grants = append(grants, grant)
				given[want.Key] = true
			}
		}
	}
	return grants
}
