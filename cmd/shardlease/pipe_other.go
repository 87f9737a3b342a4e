//go:build !unix

package main

import "io"

// pipeEndOf returns nil, so lines count once they are written.
func pipeEndOf(io.Writer) pipeEnd { return nil }
