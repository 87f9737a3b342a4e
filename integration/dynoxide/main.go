// Command dynoxide runs another command while a dynoxide server listens on
// loopback, with the server's URL in SHARDLEASE_TEST_DYNAMODB:
//
//	go run ./integration/dynoxide bin/dynoxide go test ./dynamo
//
// The server is stopped when that command ends, however it ends.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	startTimeout = 30 * time.Second
	// stopTimeout is how long the command has to end once it is interrupted.
	stopTimeout = 10 * time.Second
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errors.New("usage: dynoxide SERVER COMMAND [ARGUMENT...]")
	}
	address, stopServer, err := serve(ctx, args[0])
	if err != nil {
		return fmt.Errorf("starting %s: %w", args[0], err)
	}
	defer stopServer()

	command := exec.CommandContext(ctx, args[1], args[2:]...)
	command.Env = append(os.Environ(), "SHARDLEASE_TEST_DYNAMODB=http://"+address)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.WaitDelay = stopTimeout
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w", args[1], err)
	}
	return nil
}

// serve starts the server and waits until it listens. The function that it
// returns kills the server, which keeps its tables in memory only.
func serve(ctx context.Context, program string) (address string, stop func(), err error) {
	address, err = freeAddress()
	if err != nil {
		return "", nil, err
	}
	host, port, _ := net.SplitHostPort(address) // a listener's address is well formed
	server := exec.Command(program, "--host", host, "--port", port)
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		return "", nil, err
	}

	running, exited := context.WithCancelCause(context.Background())
	go func() {
		_ = server.Wait() // its state says how it ended
		exited(fmt.Errorf("it ended with %v", server.ProcessState))
	}()
	stop = func() {
		_ = server.Process.Kill() // it may have ended already
		<-running.Done()
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for !listens(address) {
		if running.Err() != nil {
			return "", nil, context.Cause(running)
		}
		if !pace.Sleep(ctx, 20*time.Millisecond) {
			stop()
			return "", nil, fmt.Errorf("waiting for it to listen on %s: %w", address, context.Cause(ctx))
		}
	}
	return address, stop, nil
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

func listens(address string) bool {
	connection, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return false
	}
	_ = connection.Close() // nothing was written
	return true
}
