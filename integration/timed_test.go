//go:build unix

package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/machineid"
)

func init() { roles["resumer"], roles["minter"] = runResumer, runMinter }

func runResumer() error {
	grantor, err := landlord.New(landlord.Config{Store: roleStore()})
	if err != nil {
		return err
	}
	lease, err := grantor.Resume(context.Background(), []byte(os.Getenv("TICKET")))
	if errors.Is(err, landlord.ErrUnknownLease) {
		return nil
	}
	if err == nil {
		fmt.Println(lease.Fence(), lease.Fields())
		_ = lease.Renew(context.Background(), time.Second) // it only brings the reaping forward
	}
	return err
}

func TestOneOfSeveralProcessesResumesALeaseAndAnotherReapsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	grantor, err := landlord.New(landlord.Config{Store: storeAt(s.url, s.table)})
	check.OK(t, err)
	lease, err := grantor.Acquire(t.Context(), landlord.Request{Name: "disk #1", Duration: 30 * time.Second, Fields: map[string]string{"leaseOwner": ":v0"}})
	check.OK(t, err)
	ticket, err := lease.Detach()
	check.OK(t, err)
	var resumers []*program
	for range 4 {
		resumers = append(resumers, s.role("resumer", "TICKET="+string(ticket)))
	}
	var resumed string
	for _, p := range resumers {
		resumed += p.exits(0)
	}
	check.Equal(t, "resumed", resumed, "1 map[leaseOwner::v0]\n")

	var freed string
	s.await("the reaping", func() bool {
		n, err := grantor.Reap(t.Context(), func(_ context.Context, info landlord.Info) error {
			freed += info.Name
			return nil
		})
		check.OK(t, err)
		return n > 0
	})
	lease, err = grantor.TryAcquire(t.Context(), landlord.Request{Name: freed})
	check.OK(t, err)
	check.Equal(t, "next fence", lease.Fence(), 2)
}

func TestNamespacesStayApartBesideAKCLTable(t *testing.T) {
	t.Parallel()
	url := testserver.DynamoDB(t)
	store := storeAt(url, testserver.CreateTable(t, testserver.DynamoDBClient(url), "leaseKey"))
	for _, namespace := range []string{"a", "b"} {
		lease, err := machineid.Acquire(t.Context(), machineid.Config{Store: store, Namespace: namespace})
		check.OK(t, err)
		check.Equal(t, "id in "+namespace, lease.ID(), 0)
		defer func() { check.OK(t, lease.Release(t.Context())) }()
	}
}

// runMinter prints its machine id with each new timestamp, until it has lost the lease.
func runMinter() error {
	skew, err := time.ParseDuration(os.Getenv("SKEW"))
	if err != nil {
		return err
	}
	d, err := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), "30s"))
	if err != nil {
		return err
	}
	lease, err := machineid.Acquire(context.Background(), machineid.Config{
		Store: roleStore(), IDs: 2, LeaseDuration: d, Clock: func() time.Time { return time.Now().Add(skew) },
	})
	for ; err == nil; time.Sleep(5 * time.Millisecond) {
		var now time.Time
		if now, err = lease.Now(context.Background()); err == nil {
			fmt.Println("issued", lease.ID(), now.UnixMilli())
		}
	}
	fmt.Println(err)
	return nil
}

func TestMachineIDsPassOnAboveEveryEarlierTimestamp(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// A short lease is over soon, but a busy machine can fail to renew it. So neither has to.
	killed := s.role("minter", "SKEW=4s", "DURATION=4s").says("issued 0")
	killed.signal(syscall.SIGKILL)
	frozen := s.role("minter", "SKEW=4s", "DURATION=4s").says("issued 1")
	frozen.signal(syscall.SIGSTOP)
	late := s.role("minter", "SKEW=-5m")
	heirs := []*program{s.role("minter", "SKEW=-1s"), s.role("minter", "SKEW=-1s")}
	for _, heir := range heirs {
		heir.says("issued")
	}
	frozen.signal(syscall.SIGCONT)
	frozen.exits(0, "machine id lost")
	check.Equal(t, "ids from a clock that is minutes behind", strings.Contains(late.exits(0), "issued"), false)

	last := map[int]int64{}
	for _, p := range append([]*program{killed, frozen}, heirs...) {
		for line := range strings.Lines(p.output()) {
			var id int
			var stamp int64
			// The last line may be half written.
			if _, err := fmt.Sscanf(line, "issued %d %d", &id, &stamp); err == nil && strings.HasSuffix(line, "\n") {
				check.Equal(t, "a timestamp goes back at "+line, stamp <= last[id], false)
				last[id] = stamp
			}
		}
	}
	check.Equal(t, "machine ids", len(last), 2)
}
