package fakekinesis

import (
	"encoding/json"
	"time"
)

const (
	maxPage   = 1000
	tokenLife = 300 * time.Second
)

// A ShardFilter narrows a listing.
type ShardFilter struct {
	Type, ShardID string
	Timestamp     float64
}

// A token carries a listing on to its next page.
type token struct {
	Stream string
	Next   int // an index into the stream's shards
	Filter ShardFilter
	Issued time.Time
}

func (s *Stream) list(r Request) reply {
	if !s.listings.allow(1000) {
		return reply{code: LimitExceeded}
	}
	from, code := s.listingOf(r)
	if code != "" {
		return reply{code: code}
	}
	size := maxPage
	if r.MaxResults > 0 {
		size = min(r.MaxResults, maxPage)
	}
	matches := s.matcher(from.Filter)
	if matches == nil {
		return reply{code: invalidArgument}
	}
	members, listed := object{}, []object{}
	for _, sh := range s.shards[min(from.Next, len(s.shards)):] {
		if !matches(sh) || s.expired(sh) {
			continue
		}
		if len(listed) == size {
			next, _ := json.Marshal(token{s.name, sh.index, from.Filter, time.Now()}) // these types always marshal
			members["NextToken"] = string(next)
			break
		}
		listed = append(listed, sh.describe())
	}
	members["Shards"] = listed
	return reply{body: marshal(members)}
}

// listingOf returns where a request's page begins, and its filter.
func (s *Stream) listingOf(r Request) (from token, code string) {
	if r.NextToken == "" {
		from.Filter.Type = "FROM_TRIM_HORIZON"
		if r.ShardFilter != nil {
			from.Filter = *r.ShardFilter
		}
		if last := s.byID[r.ExclusiveStartShardID]; last != nil {
			from.Next = last.index + 1
		}
		return from, ""
	}
	alone := r.StreamName+r.StreamARN+r.ExclusiveStartShardID == "" && r.ShardFilter == nil
	if !alone || json.Unmarshal([]byte(r.NextToken), &from) != nil {
		return from, invalidArgument
	}
	if time.Since(from.Issued) > tokenLife {
		return from, "ExpiredNextTokenException"
	}
	return from, ""
}

// matcher returns nil if the filter is not valid.
func (s *Stream) matcher(filter ShardFilter) func(*shard) bool {
	timed := filter.Type == "AT_TIMESTAMP" || filter.Type == "FROM_TIMESTAMP"
	if timed != (filter.Timestamp != 0) || (filter.Type == "AFTER_SHARD_ID") != (filter.ShardID != "") {
		return nil
	}
	at := millisOf(filter.Timestamp)
	if filter.Type == "AT_TRIM_HORIZON" {
		at = max(s.horizon().UnixMilli(), s.created.UnixMilli())
	}
	notEnded := func(sh *shard) bool { return sh.open() || sh.closed.UnixMilli() >= at }
	switch filter.Type {
	case "FROM_TRIM_HORIZON":
		return func(*shard) bool { return true }
	case "AT_LATEST":
		return (*shard).open
	case "FROM_TIMESTAMP":
		return notEnded
	case "AT_TIMESTAMP", "AT_TRIM_HORIZON":
		return func(sh *shard) bool { return sh.created.UnixMilli() <= at && notEnded(sh) }
	case "AFTER_SHARD_ID":
		last := s.byID[filter.ShardID]
		return func(sh *shard) bool { return last == nil || sh.index > last.index }
	}
	return nil
}

func (sh *shard) describe() object {
	described := object{"ShardId": sh.id, "HashKeyRange": sh.hashRange()}
	for i, parent := range sh.parents {
		described[[]string{"ParentShardId", "AdjacentParentShardId"}[i]] = parent
	}
	if !sh.open() {
		described["SequenceNumberRange"] = object{"EndingSequenceNumber": formatSequence(1)}
	}
	return described
}

func (sh *shard) describeChildren() (children []object) {
	for _, child := range sh.children {
		children = append(children, object{
			"ShardId": child.id, "ParentShards": child.parents, "HashKeyRange": child.hashRange(),
		})
	}
	return children
}

// hashRange only tells shards apart: the test chooses the shard of each record.
func (sh *shard) hashRange() object {
	return object{"StartingHashKey": sh.id + "0", "EndingHashKey": sh.id + "9"}
}
