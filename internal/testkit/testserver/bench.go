//go:build bench

package testserver

// A benchmark on the real clock would time the server in front of the emulator, which shares its processors.
const enforceLimits = false
