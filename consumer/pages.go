package consumer

import (
	"slices"
	"time"
)

// A heldPage is a page of which the scheduler still has records.
type heldPage struct {
	at     time.Time // when it was read
	lag    time.Duration
	claim  *claim
	memory int64
	// records counts those records, and sharing those of them that have not been copied out.
	// The page's memory is in use until the last of the latter has gone.
	records, sharing int
}

// heldPages accounts for the memory that a scheduler's records keep in use.
type heldPages struct {
	pages  []*heldPage // oldest first
	held   amount      // all the records
	copies amount      // those that have been copied out of their pages
	shared int64       // the memory of the pages that are still in use
	// freed are the claims of pages that are no longer in use, for the caller to release.
	freed []*claim
	// removed is the memory of the records that have gone since the rest were last copied out.
	removed int64
}

// memory returns how much is in use.
func (h *heldPages) memory() int64 { return h.shared + h.copies.memory() }

// add enters a page, of which the scheduler keeps some amount.
func (h *heldPages) add(page *heldPage, kept amount) {
	if kept.records == 0 {
		h.freed = append(h.freed, page.claim)
		return
	}
	page.records, page.sharing = kept.records, kept.records
	h.pages = append(h.pages, page)
	h.held = h.held.plus(kept)
	h.shared += page.memory
	h.removed += page.memory - kept.memory()
}

func (h *heldPages) remove(p piece) {
	if p.copied {
		h.copies = h.copies.minus(p.amount())
	} else {
		h.unshare(p)
	}
	h.held = h.held.minus(p.amount())
	h.removed += p.amount().memory()
	p.page.records -= len(p.records)
	if p.page.records == 0 {
		i := slices.Index(h.pages, p.page)
		h.pages = slices.Delete(h.pages, i, i+1)
	}
}

// copyOut gives a piece memory of its own, so that it does not keep its page in use.
func (h *heldPages) copyOut(p *piece) {
	if p.copied {
		return
	}
	p.records, p.copied = cloneRecords(p.records), true
	h.copies = h.copies.plus(p.amount())
	h.unshare(*p)
}

func (h *heldPages) unshare(p piece) {
	p.page.sharing -= len(p.records)
	if p.page.sharing == 0 {
		h.shared -= p.page.memory
		h.freed = append(h.freed, p.page.claim)
	}
}

// wasteful reports whether most of the memory is that of records which have gone.
// Counting them from the last copying keeps its cost in proportion to the work done.
func (h *heldPages) wasteful() bool {
	needed := h.held.memory()
	return min(h.removed, h.memory()-needed) > needed
}

// clear frees every page.
func (h *heldPages) clear() {
	for _, page := range h.pages {
		if page.sharing > 0 {
			h.freed = append(h.freed, page.claim)
		}
	}
	*h = heldPages{freed: h.freed}
}
