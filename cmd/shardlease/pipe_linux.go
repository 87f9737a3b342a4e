package main

import "golang.org/x/sys/unix"

// unread counts the kernel's overhead too, for a socket.
func (p unixPipe) unread() (int64, error) {
	request := uint(unix.TIOCINQ)
	if p.socket {
		request = unix.TIOCOUTQ
	}
	bytes, err := unix.IoctlGetUint32(p.fd, request)
	return int64(bytes), err
}
