// Package health names what is keeping a worker or a lease from running.
package health

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// A problem that lasts is logged again this often.
const reminder = 30 * time.Second

// A Problem is something that is wrong now.
type Problem struct {
	// Key is the lease concerned, or "" for the worker as a whole.
	Key string
	// What says in a few fixed words what is wrong.
	What string
	// Err is the latest cause.
	Err error
	// Since is when the problem began.
	Since time.Time
}

// A Board holds one worker's problems, and logs them as they come and go.
type Board struct {
	log *zap.Logger

	mu      sync.Mutex
	entries map[subject]entry
}

type subject struct{ what, key string }

type entry struct {
	Problem
	logged time.Time
}

// NewBoard returns an empty board.
func NewBoard(log *zap.Logger) *Board {
	return &Board{log: log, entries: map[subject]entry{}}
}

// Report raises the problem, or clears it if err is nil.
func (b *Board) Report(what, key string, err error) { b.Post(what, key, err)() }

// Post is Report for a caller that holds a lock. It is to call log once it has let go of that.
func (b *Board) Post(what, key string, err error) (log func()) {
	if !b.record(subject{what, key}, err) {
		return func() {}
	}
	return func() { b.logProblem(what, key, err, 0) }
}

// Replace makes causes, by key, the only problems of their kind. However many
// are new, it logs one line.
func (b *Board) Replace(what string, causes map[string]error) {
	b.mu.Lock()
	maps.DeleteFunc(b.entries, func(s subject, _ entry) bool {
		return s.what == what && causes[s.key] == nil
	})
	b.mu.Unlock()
	var due []string
	for key, err := range causes {
		if b.record(subject{what, key}, err) {
			due = append(due, key)
		}
	}
	if len(due) > 0 {
		first := slices.Min(due)
		b.logProblem(what, first, causes[first], len(due)-1)
	}
}

func (b *Board) logProblem(what, key string, err error, others int) {
	fields := []zap.Field{zap.Error(err)}
	if key != "" {
		fields = append(fields, zap.String("lease", key))
	}
	if others > 0 {
		fields = append(fields, zap.Int("others", others))
	}
	b.log.Error(what, fields...)
}

// Problems returns the current problems, sorted by key.
func (b *Board) Problems() []Problem {
	b.mu.Lock()
	defer b.mu.Unlock()
	var problems []Problem
	for _, e := range b.entries {
		problems = append(problems, e.Problem)
	}
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.What, b.What))
	})
	return problems
}

func (b *Board) record(s subject, err error) (shouldLog bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.entries, s)
		return false
	}
	now := time.Now()
	e, known := b.entries[s]
	if !known {
		e.Problem = Problem{Key: s.key, What: s.what, Since: now}
	}
	e.Err = err
	shouldLog = !known || now.Sub(e.logged) >= reminder
	if shouldLog {
		e.logged = now
	}
	b.entries[s] = e
	return shouldLog
}
