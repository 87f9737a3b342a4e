// Package metrics is how shardlease reports what it does. Packages prom, otelmetric
// and emf send the figures to Prometheus, OpenTelemetry and CloudWatch. For another
// system implement [Recorder], and in tests use [Memory].
package metrics

import "time"

// A Recorder receives measurements. Its methods are called from many
// goroutines and should not block. If one does, work goes on after a second, and measurements are lost.
type Recorder interface {
	// Add increases a counter by n.
	Add(name Name, labels Labels, n int)
	// Set gives a gauge its current value.
	Set(name Name, labels Labels, value float64)
	// Observe records how long something took.
	Observe(name Name, labels Labels, took time.Duration)
	// Forget drops every series with these labels, because their lease has left this worker.
	Forget(labels Labels)
}

// Labels qualify a measurement. Those that do not apply are empty.
type Labels struct {
	Group     string
	Operation string
	// Lease is the key of the lease concerned.
	Lease string
}

// A Name identifies a measurement.
type Name string

// Counters.
const (
	// LeasesTaken counts the leases this worker gained.
	LeasesTaken Name = "leases_taken"
	// LeasesLost counts the leases this worker lost without releasing them.
	LeasesLost Name = "leases_lost"
	// LeasesExpired counts the leases this worker took or freed because their
	// holder had stopped renewing.
	LeasesExpired Name = "leases_expired"
	// RenewalFailures counts failed renewals. The operation is "worker" or "lease".
	RenewalFailures Name = "renewal_failures"
	// UpdateFailures counts failed and refused updates, by the caller's operation.
	UpdateFailures Name = "update_failures"
	// RecordsHandled and BytesHandled count what the handler is done with, by lease.
	RecordsHandled Name = "records_handled"
	BytesHandled   Name = "bytes_handled"
	// RecordsDeadLettered counts the records that were given up on, by lease.
	RecordsDeadLettered Name = "records_dead_lettered"
	// DataLost counts the times that records left the stream, or may have, before they were read.
	DataLost Name = "data_lost"
	// DynamoDBCalls counts calls by API operation, one for each page.
	DynamoDBCalls Name = "dynamodb_calls"
)

// Gauges.
const (
	// LeasesHeld is the number of leases this worker holds.
	LeasesHeld Name = "leases_held"
	// LeasesUnowned is the number of runnable leases that nobody holds. The
	// group's leader reports it and the other workers report zero.
	LeasesUnowned Name = "leases_unowned"
	// UnownedAge is the seconds for which the leader has known the oldest of those.
	UnownedAge Name = "unowned_age"
	// ShardLag is how many seconds the handling of a shard is behind its newest record, by lease.
	ShardLag Name = "shard_lag"
	// WorkerLag is the greatest lag among this worker's shards.
	WorkerLag Name = "worker_lag"
	// BufferedBytes is how much of the worker's read-ahead budget is in use.
	BufferedBytes Name = "buffered_bytes"
)

// Durations.
const (
	// RenewalLatency times renewals. The operation is "worker" or "lease".
	RenewalLatency Name = "renewal_latency"
	// UpdateLatency times updates, by the caller's operation.
	UpdateLatency Name = "update_latency"
	// HandoffTime runs from asking a handler to stop until its lease is released.
	HandoffTime Name = "handoff_time"
)

// Nop is a Recorder that discards everything.
type Nop struct{}

// Add does nothing.
func (Nop) Add(Name, Labels, int) {}

// Set does nothing.
func (Nop) Set(Name, Labels, float64) {}

// Forget does nothing.
func (Nop) Forget(Labels) {}

// Observe does nothing.
func (Nop) Observe(Name, Labels, time.Duration) {}
