// Package dynamo is the [refresher.Store] on DynamoDB.
//
// It works on two layouts, and tells them apart by the key schema. A native
// table holds any number of groups, and is created on demand if missing. A KCL
// table holds one group's leases as the Java KCL writes them, and gets no row
// of another kind: the roster then lives in a native table beside it.
//
// Every failure is one of [refresher.ErrThrottled], [refresher.ErrTable],
// [refresher.ErrDenied] and [refresher.ErrUnavailable] to [errors.Is], names
// the table and the operation, and wraps the SDK's own error.
package dynamo
