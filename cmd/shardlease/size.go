package main

import (
	"errors"
	"math"

	"github.com/dustin/go-humanize"
)

// A byteSize is a flag that takes a number of bytes, with a unit if it likes.
type byteSize int64

func (s *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > math.MaxInt64 {
		return errors.New("use a number of bytes, or one with a unit such as 64MiB")
	}
	*s = byteSize(bytes)
	return nil
}

func (s *byteSize) String() string {
	if *s == 0 {
		return "0"
	}
	return humanize.IBytes(uint64(*s))
}

func (*byteSize) Type() string { return "size" }
