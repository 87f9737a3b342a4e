package dynamo

import (
	"net/http"
	"time"
)

// A date is what a reply said the time was, and when it arrived.
type date struct{ said, arrived time.Time }

// Now implements [refresher.Clock] from the date of the latest reply, so is good
// to about a second. Before any reply it is this host's time.
func (s *Store) Now() time.Time {
	d := s.date.Load()
	if d == nil {
		return time.Now()
	}
	// A date is cut to whole seconds.
	return d.said.Add(time.Second/2 + time.Since(d.arrived))
}

func (s *Store) noteDate(reply *http.Response) {
	if said, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
		s.date.Store(&date{said, time.Now()})
	}
}
