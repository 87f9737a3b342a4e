// Package sim runs the production consumer, coordinator, renewer, taker, landlord
// and machine ids on fake time over a faulty store, and checks their promises. It
// has only tests; docs/testing.md says how to run them.
package sim
