package refresher

import (
	"fmt"
	"time"
	"unicode/utf8"
)

// Limits, in bytes except for the last two.
const (
	// MaxKey bounds a lease key.
	MaxKey = 512
	// MaxName bounds a group name and a worker id.
	MaxName = 255
	// MaxPosition bounds a checkpoint's position.
	MaxPosition = 1024
	// MaxFields bounds the names and values of a lease's application fields
	// together, and separately the state of its pending checkpoint.
	MaxFields = 64 << 10
	// MaxDone bounds [Progress.Done].
	MaxDone = 160 << 10
	// MaxParents bounds the number of a lease's parents.
	MaxParents = 100
	// MaxWeight bounds a worker's weight.
	MaxWeight = 1000
)

// Limits on a lease duration.
const (
	// MinDuration leaves a renewal a quarter of a second to be answered.
	MinDuration = time.Second
	MaxDuration = 24 * time.Hour
)

// CheckName returns an [ErrInvalid] that names what, unless value is 1 to limit
// bytes of UTF-8. Other bytes would be replaced on the way to DynamoDB, and two
// different names would become one.
func CheckName(what, value string, limit int) error {
	if value == "" {
		return fmt.Errorf("%w %s: it is empty", ErrInvalid, what)
	}
	return checkText(what, value, limit)
}

func checkText(what, value string, limit int) error {
	switch {
	case len(value) > limit:
		return fmt.Errorf("%w %s %.40q...: it is %d bytes long and the limit is %d", ErrInvalid, what, value, len(value), limit)
	case !utf8.ValidString(value):
		return fmt.Errorf("%w %s %.40q: it is not UTF-8", ErrInvalid, what, value)
	}
	return nil
}

// Check returns an [ErrInvalid] unless p can be stored.
func (p Progress) Check() error {
	if err := checkText("checkpoint position", p.Checkpoint.Position, MaxPosition); err != nil {
		return err
	}
	for _, t := range []time.Time{p.Checkpoint.Time, p.Checkpoint.IdleUntil, p.Checkpoint.Created} {
		if year := t.UTC().Year(); year < 0 || year > 9999 {
			return fmt.Errorf("%w checkpoint time: the year is %d", ErrInvalid, year)
		}
	}
	if p.Pending != nil {
		if size := len(p.Pending.State); size > MaxFields {
			return fmt.Errorf("%w pending state: it takes %d bytes and the limit is %d", ErrInvalid, size, MaxFields)
		}
		if err := CheckName("pending position", p.Pending.Position, MaxPosition); err != nil {
			return err
		}
	}
	if err := checkText("list of what is done", p.Done, MaxDone); err != nil {
		return err
	}
	size := 0
	for name, value := range p.Fields {
		if err := CheckName("application field name", name, MaxName); err != nil {
			return err
		}
		if !utf8.ValidString(value) {
			return fmt.Errorf("%w application field %q: its value is not UTF-8", ErrInvalid, name)
		}
		size += len(name) + len(value)
	}
	if size > MaxFields {
		return fmt.Errorf("%w application fields: they take %d bytes and the limit is %d", ErrInvalid, size, MaxFields)
	}
	return nil
}

// Check returns an [ErrInvalid] unless c is in range.
func (c Capacity) Check() error {
	switch {
	case c.Max < 0:
		return fmt.Errorf("%w maximum of leases %d: it is negative", ErrInvalid, c.Max)
	case c.Weight < 0 || c.Weight > MaxWeight:
		return fmt.Errorf("%w weight %d: it must be from 1 to %d", ErrInvalid, c.Weight, MaxWeight)
	case c.LoadFloor < 0:
		return fmt.Errorf("%w load floor %d: it is negative", ErrInvalid, c.LoadFloor)
	}
	return nil
}

// Check returns an [ErrInvalid] unless l can be stored.
func (l Lease) Check() error {
	if err := CheckName("lease key", l.Key, MaxKey); err != nil {
		return err
	}
	if len(l.Parents) > MaxParents {
		return fmt.Errorf("%w lease %q: it has %d parents and the limit is %d", ErrInvalid, l.Key, len(l.Parents), MaxParents)
	}
	for _, parent := range l.Parents {
		if err := CheckName("parent key", parent, MaxKey); err != nil {
			return err
		}
	}
	return l.Progress.Check()
}
