//go:build unix && !linux

package main

import "golang.org/x/sys/unix"

// unread goes by the pipe's size. Where that is always 0 at the writing end, lines seem to be taken as they are written.
func (p unixPipe) unread() (int64, error) {
	var status unix.Stat_t
	err := unix.Fstat(p.fd, &status)
	return status.Size, err
}
