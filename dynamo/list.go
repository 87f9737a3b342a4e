package dynamo

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"golang.org/x/sync/errgroup"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/refresher"
)

// A page takes many times its size in memory until it is decoded.
const parallelPages = 4

// List implements [refresher.Store]. If any page fails, the listing fails.
func (s *Store) List(ctx context.Context, space refresher.Space, freshness refresher.Freshness) (refresher.Listing, error) {
	at, err := s.locate(space)
	if err != nil {
		return refresher.Listing{}, err
	}
	parts := make([]refresher.Listing, max(at.Partitions, 1))
	notes, err := s.kclWorkers(ctx, at)
	if err != nil {
		return refresher.Listing{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPages)
	for n := range parts {
		group.Go(func() error {
			// A page can be empty and still not be the last.
			for request := (pageRequest{partition: n, consistent: freshness == refresher.Consistent}); ; {
				items, last, err := s.page(ctx, at, request)
				for _, it := range items {
					if at.Foreign(it) { // so there is one part
						notes = append(notes, layout.DecodeKCLNote(it))
					}
				}
				decodeInto(&parts[n], slices.DeleteFunc(items, at.Foreign))
				if err != nil || len(last) == 0 {
					return err
				}
				request.after = last
			}
		})
	}
	if err := group.Wait(); err != nil {
		return refresher.Listing{}, err
	}
	listing := join(parts)
	listing.KCLReports = reports(notes)
	return listing, nil
}

type pageRequest struct {
	partition  int
	consistent bool
	after      layout.Item
	limit      *int32
}

func (s *Store) page(ctx context.Context, at layout.Location, r pageRequest) (items []layout.Item, last layout.Item, err error) {
	if at.IsKCL() {
		out, err := read(ctx, s, "Scan", at.Table, s.client.Scan, &dynamodb.ScanInput{
			TableName: &at.Table, ConsistentRead: &r.consistent, ExclusiveStartKey: r.after, Limit: r.limit,
		})
		if err != nil {
			return nil, nil, err
		}
		return out.Items, out.LastEvaluatedKey, nil
	}
	var e expression
	condition := e.equal(layout.AttrSpace, layout.Text(at.PartitionKey(r.partition)))
	out, err := read(ctx, s, "Query", at.Table, s.client.Query, &dynamodb.QueryInput{
		TableName: &at.Table, ConsistentRead: &r.consistent, ExclusiveStartKey: r.after, Limit: r.limit,
		KeyConditionExpression:   aws.String(condition),
		ExpressionAttributeNames: e.names, ExpressionAttributeValues: e.values,
	})
	if err != nil {
		return nil, nil, err
	}
	return out.Items, out.LastEvaluatedKey, nil
}

func decodeInto(listing *refresher.Listing, items []layout.Item) {
	listing.Leases = slices.Grow(listing.Leases, len(items))
	for _, it := range items {
		lease, err := layout.Decode(it)
		if err == nil {
			listing.Leases = append(listing.Leases, lease)
			continue
		}
		if listing.Unreadable == nil {
			listing.Unreadable = map[string]error{}
		}
		listing.Unreadable[layout.KeyOf(it)] = err
	}
}

func join(parts []refresher.Listing) (whole refresher.Listing) {
	var leases [][]refresher.Lease
	for _, part := range parts {
		leases = append(leases, part.Leases)
		if whole.Unreadable == nil {
			whole.Unreadable = part.Unreadable
		} else {
			maps.Copy(whole.Unreadable, part.Unreadable)
		}
	}
	whole.Leases = slices.Concat(leases...)
	return whole
}
