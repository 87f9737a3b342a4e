package memory_test

import (
	"testing"

	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
	"github.com/shardlease/shardlease/refresher/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(*testing.T) refresher.Store { return &memory.Store{} })
}
