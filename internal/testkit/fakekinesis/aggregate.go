package fakekinesis

import (
	"crypto/md5"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Aggregate packs records as the KPL does. They all have the key "inner", and an
// explicit hash key of 0, which is outside the range of every shard but the first.
func Aggregate(records ...string) []byte {
	field := func(to []byte, number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
	}
	message := field(field(nil, 1, []byte("inner")), 2, []byte("0"))
	for _, data := range records {
		message = field(message, 3, field([]byte{1 << 3, 0, 2 << 3, 0}, 3, []byte(data)))
	}
	return Seal(message)
}

// Seal gives a message the magic and the digest of an aggregate.
func Seal(message []byte) []byte {
	digest := md5.Sum(message)
	return slices.Concat([]byte{0xF3, 0x89, 0x9A, 0xC2}, message, digest[:])
}
