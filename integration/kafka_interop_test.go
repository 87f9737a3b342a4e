//go:build unix && interop

package integration

import (
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

func TestKafkaFleet(t *testing.T) {
	broker := testkafka.Real(t)
	for name, test := range map[string]func(*testing.T, *cluster){"join": testJoin, "deploy": testDeploy, "kill": testKill, "freeze": testFreeze} {
		t.Run(name, func(t *testing.T) { test(t, newKafkaCluster(t, broker, 64)) })
	}
	t.Run("stuck key", func(t *testing.T) { testStuckKey(t, newKafkaCluster(t, broker, 4)) })
	t.Run("passwords and addresses", func(t *testing.T) {
		c := newKafkaCluster(t, broker, 1)
		c.brokers = broker.SASLAddress
		sasl := []string{"--sasl", "plain", "--sasl-user", testkafka.User}
		c.env = append(c.env, "SHARDLEASE_KAFKA_PASSWORD=wrong")
		wrong := c.start("wrong", sasl...)
		check.Equal(t, "exit code", wrong.exitCode(), 1)
		check.Contains(t, wrong.log(), "wrong user name, password", c.brokers)

		c.env = append(c.env, "SHARDLEASE_KAFKA_PASSWORD="+testkafka.Password)
		c.start("right", sasl...)
		check.OK(t, c.put([]byte("data")))
		c.awaitCaughtUp()

		c.brokers = testkafka.FreeAddress(t)
		unreachable := c.start("unreachable")
		check.Equal(t, "exit code", unreachable.exitCode(), 1)
		check.Contains(t, unreachable.log(), c.brokers, "connection refused")
	})
}
