package renewer

import (
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// ChildrenReady rings when [Renewer.CollectChildren] has something to return.
func (r *Renewer) ChildrenReady() pace.Bell { return r.childrenReady }

// CollectChildren returns the children of the leases that have been stored as finished
// since the last call. The caller must start them, or else [Renewer.Mark].
func (r *Renewer) CollectChildren() []refresher.Lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	children := r.current.children
	r.current.children = nil
	return children
}

// LastParentFinished returns when the worker last began to release a finished lease that has children.
func (r *Renewer) LastParentFinished() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.lastParentFinished
}
