"""Times each feature through each interface: python benchmarks/features.py --data FILE..."""

import argparse

import interfaces
import numerics
import student

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", nargs="+", required=True, help="real traces")
parser.add_argument("--only", nargs="+", choices=["kernels", "student", "interfaces"])
parser.add_argument("--quick", action="store_true", help="small inputs only")
args = parser.parse_args()

parts = {
    "kernels": numerics.rows(args.quick),
    "student": student.rows(args.quick),
    "interfaces": interfaces.rows(args.data, args.quick),
}
print("| case | cold, s | warm, s | peer | peer, s | ratio | note |\n|---|---|---|---|---|---|---|")
for name in args.only or parts:
    for row in parts[name]:
        peer = " | | "
        if "peer" in row:
            ratio = row["peer_seconds"] / row["seconds"]
            peer = f"{row['peer']} | {row['peer_seconds']:.3g} | {ratio:.2f}x"
        times = f"{row['cold_seconds']:.3g} | {row['seconds']:.3g}"
        print(f"| {row['case']} | {times} | {peer} | {row.get('note', '')} |", flush=True)
