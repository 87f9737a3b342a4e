// Package consumer reads sharded streams with a fleet of workers, and calls a
// handler with each record, or each batch of them.
//
// Every record is handled at least once, in order within its shard, or with
// [Config.Concurrency] within its key. A shard's parents come first. When a shard moves in a join, a
// drain or a deploy, no record is repeated. After a crash the records since the
// last checkpoint are, unless the handler commits its writes with [Shard.Commit].
//
// Packages consumer/kinesis and consumer/kafka are the sources, and
// consumer/memory is one for testing handlers.
package consumer
