//go:build !bench

package testserver

const enforceLimits = true
