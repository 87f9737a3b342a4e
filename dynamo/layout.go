package dynamo

import (
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/refresher"
)

// A group's leases are spread over this many partition keys, because one key
// serves only 1,000 writes and 3,000 reads a second. It is part of the format.
const leasePartitions = 16

// layout names the tables of an opened store.
type layout struct {
	native  string
	kcl     string // "" unless the leases are in a KCL table
	kclName string // the same, but never an ARN
}

// A location is where the rows of one space are.
type location struct {
	table string
	space refresher.Space
	// partitions is 0 in a KCL table, which has no partition key of ours.
	partitions int
}

func (s *Store) locate(space refresher.Space) (location, error) {
	l := s.layout.Load()
	switch {
	case l == nil:
		return location{}, fmt.Errorf("%w use of table %q: the store has not been opened", refresher.ErrInvalid, s.cfg.Table)
	case l.kcl != "" && space.Kind == refresher.Leases:
		return location{l.kcl, space, 0}, nil
	case l.kcl != "":
		// All who share a KCL table must share a roster, whatever they call their group.
		return location{l.native, refresher.Space{Kind: "kcl-" + space.Kind, Group: l.kclName}, 1}, nil
	case space.Kind == refresher.Leases:
		return location{l.native, space, leasePartitions}, nil
	}
	return location{l.native, space, 1}, nil
}

// partition puts the group last, where no character of it can pass for a separator.
func (at location) partition(n int) types.AttributeValue {
	return text(string(at.space.Kind) + "#" + strconv.Itoa(n) + "#" + at.space.Group)
}

func (at location) key(key string) item {
	k := item{attrKey: text(key)}
	if at.partitions > 0 {
		k[attrSpace] = at.partition(int(crc32.ChecksumIEEE([]byte(key)) % uint32(at.partitions)))
	}
	return k
}

// foreign reports whether an item is one of the other things that KCL 3.5 keeps
// in its lease table.
func (at location) foreign(it item) bool {
	kind, typed := it["entityType"].(*types.AttributeValueMemberS)
	return at.partitions == 0 && typed && kind.Value != "LEASE"
}
