package consumer

import "context"

// A claim is one page's part of the budget. It implements [Room].
type claim struct {
	budget *budget
	// waiting is told when the read has waited long for room, and with nil when that is over.
	waiting func(error)
	// most is the largest page that the shard has use for.
	most int64

	bytes    int64
	reserved int64 // all of bytes until the page has been read, and then 0
	buffer   *Buffer
}

func (c *claim) PageSize() int64 { return min(c.budget.pageSize(), c.most) }

func (c *claim) Reserve(ctx context.Context, bytes int64) error {
	c.release()
	bytes = c.counted(bytes)
	err := c.budget.reserve(ctx, bytes, c.waiting)
	if err == nil {
		c.bytes, c.reserved = bytes, bytes
	}
	return err
}

// counted counts a page as just over half the budget at most. So one alone cannot
// stop all others, and no more than two such can be in memory.
func (c *claim) counted(bytes int64) int64 { return min(bytes, c.budget.limit/2+1) }

// Borrow lends half the budget at most, since one slow page can keep a whole buffer.
func (c *claim) Borrow(buffer *Buffer) bool {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.borrowers[buffer] == 0 {
		if c.buffer != nil || b.lent+buffer.Bytes > b.limit/2 {
			return false
		}
		b.lent += buffer.Bytes
		b.used += buffer.Bytes
	}
	if c.buffer == nil {
		c.buffer = buffer
		b.borrowers[buffer]++
	}
	return c.buffer == buffer
}

// resize replaces the reservation by what the page turned out to take.
func (c *claim) resize(bytes int64) {
	bytes = c.counted(bytes)
	c.budget.add(bytes-c.bytes, -c.reserved)
	c.bytes, c.reserved = bytes, 0
}

// release gives everything back.
func (c *claim) release() {
	if b := c.budget; c.buffer != nil {
		b.mu.Lock()
		b.borrowers[c.buffer]--
		if b.borrowers[c.buffer] == 0 {
			delete(b.borrowers, c.buffer)
			b.lent -= c.buffer.Bytes
			c.bytes += c.buffer.Bytes
		}
		b.mu.Unlock()
		c.buffer = nil
	}
	c.resize(0)
}
