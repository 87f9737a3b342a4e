// Package coordinator shares a set of keys among the workers of a group, and
// runs a handler for each lease that this worker gains.
//
// Each process makes one [Coordinator] and calls [Coordinator.Run]. The keys can
// be anything: tenants, files, shards. To consume a stream, use package consumer.
//
// A handler's context is cancelled before anyone else can take its lease. That
// cannot stop a process that is frozen, or a handler that ignores its context,
// from acting late. Its updates are then refused; to protect other systems too,
// pass them [Lease.Fence].
package coordinator
