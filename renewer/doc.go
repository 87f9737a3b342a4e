// Package renewer keeps the leases that one worker holds: their renewal, their
// deadlines, their concurrency tokens and their updates. It offers all of KCL's
// LeaseRenewer. Most programs use it through package coordinator.
//
// The worker holds one worker lease, its row in the group's roster, which
// covers every lease that names it as owner. It trusts them until the sending
// of its last renewal plus nine tenths of the duration, on its monotonic clock.
// Past that it has lost them all, and must join again as a new incarnation.
//
// With per-lease renewal each lease's own counter is raised too, which is what
// KCL workers watch, and a lease is lost at the earlier of the two deadlines.
package renewer
