// Package refresher defines the [Lease], the [Store] that keeps it, and every
// operation on it. Applications rarely call it: package coordinator does.
//
// Every write has one shape: compare the row's counter and owner, add one to
// the counter, and store a fresh write id. So of all the writes that expect one
// version of a row, at most one lands, however late it arrives.
//
// A [Refresher] creates, gets and lists. A [Handle] takes, renews, updates,
// releases, evicts and deletes one row, and recognises its own writes when
// their replies were lost.
package refresher
