// Package sim runs the production coordinator, renewer and taker on fake time
// over a faulty store, and checks the promises of docs/design.md. It has only
// tests; docs/testing.md says how to run them.
package sim
