package fakekinesis

import (
	"fmt"
	"time"
)

const (
	// Consumer is the name of the fan-out consumer that [Stream.Register] makes.
	Consumer = "c"
	// MaxConsumers is how many a stream can have.
	MaxConsumers = 20

	maxCreating  = 5 // in an account
	creationTime = 3 * time.Second
)

// A consumer is registered for fan-out.
type consumer struct {
	arn    string
	active time.Time
	feeds  map[*shard]*feed
}

// Register makes [Consumer] active at once, as if an earlier run or the stream's owner had registered it.
func (s *Stream) Register() { s.RegisterAs(Consumer) }

// RegisterAs is Register for any name, and returns the consumer's ARN.
func (s *Stream) RegisterAs(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addConsumer(name, time.Now()).arn
}

// Deregister deletes [Consumer].
func (s *Stream) Deregister() {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.consumers, Consumer)
}

// Registrations returns how often a call has created a fan-out consumer.
func (s *Stream) Registrations() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.registrations
}

func (s *Stream) addConsumer(name string, active time.Time) *consumer {
	arn := fmt.Sprintf("%s/consumer/%s:%d", s.ARN(), name, active.Unix())
	s.consumers[name] = &consumer{arn: arn, active: active, feeds: map[*shard]*feed{}}
	return s.consumers[name]
}

func (s *Stream) registerConsumer(r Request) reply {
	switch {
	case s.foreign():
		return reply{code: denied}
	case !s.registers.allow(5):
		return reply{code: LimitExceeded}
	case s.consumers[r.ConsumerName] != nil:
		return reply{code: inUse}
	case len(s.consumers) >= MaxConsumers, s.creating() >= maxCreating:
		return reply{code: LimitExceeded}
	}
	s.registrations++
	c := s.addConsumer(r.ConsumerName, time.Now().Add(creationTime))
	return reply{body: marshal(object{"Consumer": c.describe()})}
}

func (s *Stream) describeConsumer(r Request) reply {
	c := s.consumerOf(r)
	switch {
	case s.foreign() && r.ConsumerARN == "":
		return reply{code: denied}
	case !s.consumerLookups.allow(20):
		return reply{code: LimitExceeded}
	case c == nil:
		return reply{code: notFound}
	}
	return reply{body: marshal(object{"ConsumerDescription": c.describe()})}
}

func (s *Stream) consumerOf(r Request) *consumer {
	for name, c := range s.consumers {
		if name == r.ConsumerName || c.arn == r.ConsumerARN {
			return c
		}
	}
	return nil
}

func (c *consumer) describe() object {
	status := "ACTIVE"
	if time.Now().Before(c.active) {
		status = "CREATING"
	}
	return object{"ConsumerARN": c.arn, "ConsumerStatus": status}
}
