package refresher

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
)

// Operators' requests are rows of the roster, so that every worker reads them at no extra cost.
const (
	// GroupKey is the key of the group's own row, which is never deleted.
	GroupKey = "group"
	// FieldReset is a field of that row. While it describes a reset, no worker may hold a lease.
	FieldReset = "reset"

	drainPrefix      = "drain#"
	withdrawalPrefix = "undrain#"
)

// Reset returns what an unfinished reset is to do, or "", given a listing of a roster.
func (l Listing) Reset() string {
	row, _ := l.Find(GroupKey)
	return row.Fields[FieldReset]
}

// A request to drain that is sent more than once, or late, can land after it has been deleted. So each
// withdrawal also raises the counter of a row of its own, and voids the requests that were made before that.

// WithdrawalKey returns the key of the roster row that counts the withdrawals of a process's requests.
func WithdrawalKey(process string) string { return withdrawalPrefix + process }

func (l Listing) withdrawals(process string) int64 {
	if row, exists := l.Find(WithdrawalKey(process)); exists {
		return row.Counter + 1
	}
	return 0
}

// DrainRequest returns a row for this roster that asks a process to hold no leases. Its key is never used again.
func (l Listing) DrainRequest(process string) Lease {
	return Lease{Key: fmt.Sprintf("%s%s#%s#%d", drainPrefix, process, rand.Text()[:8], l.withdrawals(process))}
}

// Drained returns the processes that a roster asks to hold no leases.
func (l Listing) Drained() map[string]bool {
	drained := map[string]bool{}
	for _, row := range l.Leases {
		process := row.Concerns()
		if process == "" || row.Key == WithdrawalKey(process) {
			continue
		}
		// A request that does not say how many withdrawals it follows counts until it is deleted.
		parts := strings.Split(row.Key, "#")
		if len(parts) < 4 || parts[3] == strconv.FormatInt(l.withdrawals(process), 10) {
			drained[process] = true
		}
	}
	return drained
}

// Concerns returns the process that a roster row is a request or a count of withdrawals for, or "".
func (l Lease) Concerns() string {
	if l.Worker != nil || !strings.HasPrefix(l.Key, drainPrefix) && !strings.HasPrefix(l.Key, withdrawalPrefix) {
		return ""
	}
	return strings.Split(l.Key, "#")[1]
}
