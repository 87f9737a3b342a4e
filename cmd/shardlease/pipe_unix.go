//go:build unix

package main

import (
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A unixPipe is a pipe, or a socket, which some shells and runtimes use in its place.
type unixPipe struct {
	fd     int
	socket bool
}

// pipeEndOf returns nil unless another program reads the output as it is written.
func pipeEndOf(output io.Writer) pipeEnd {
	file, ok := output.(*os.File)
	if !ok {
		return nil
	}
	info, err := file.Stat()
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return nil
	}
	return unixPipe{fd: int(file.Fd()), socket: info.Mode()&os.ModeSocket != 0}
}

// readTime is 0 for a pipe, which is locked during a read. A socket gives up its bytes write by write.
func (p unixPipe) readTime() time.Duration {
	if p.socket {
		return 20 * time.Millisecond
	}
	return 0
}

func (p unixPipe) awaitClosed(timeout time.Duration) bool {
	// These two are reported without being asked for. A poll that is interrupted reports nothing.
	polled := []unix.PollFd{{Fd: int32(p.fd)}}
	_, _ = unix.Poll(polled, int(timeout.Milliseconds()))
	return polled[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
