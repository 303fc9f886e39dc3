"""A Spark job that writes a table and reads two back: spark_job.py BUCKET. It prints its answers as JSON."""

import json
import sys

from pyspark.sql import SparkSession

spark, bucket = SparkSession.builder.getOrCreate(), sys.argv[1]
sales = spark.read.parquet(f"s3a://{bucket}/sales/")
totals = sales.where("quantity < 25").selectExpr("count(*)", "sum(amount)").first()
sales.select("quantity", "amount").repartition(3).write.parquet(f"s3a://{bucket}/copy/")
copied = spark.read.parquet(f"s3a://{bucket}/copy/").selectExpr("count(*)", "sum(amount)").first()
print(json.dumps([list(totals), list(copied)]))
