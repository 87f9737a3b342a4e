// Package taker decides who is dead, and what a worker takes, asks for and
// gives away. Most programs use it through package coordinator.
//
// The decisions are pure functions: [Shares], [Plan], [Grants] and [Trades]. Every worker
// evaluates them on the same roster, so the fleet agrees without negotiating.
// A [Taker] feeds them from the store and carries out the result.
package taker
