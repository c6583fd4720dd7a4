"""An OpenSearch or Elasticsearch index that follows any store, and answers its searches."""
