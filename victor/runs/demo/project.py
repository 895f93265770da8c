"""The demo's scratch project: a shop whose checkout has a bug."""

from pathlib import Path

from msgspec.structs import replace

from victor.runs.job import DEMO, Job
from victor.runs.project import own_folder

TASK = "Customers are overcharged when they use a coupon. Find out why, and fix it."

BUG = "    return round(subtotal * (1 + TAX) - coupon, 2)"
FIX = "    taxable = max(subtotal - coupon, 0)\n    return round(taxable * (1 + TAX), 2)"

FILES = {
    "checkout.py": f'''\
TAX = 0.20


def total(prices, coupon=0):
    """What the customer pays. A coupon comes off before tax."""
    subtotal = sum(prices)
{BUG}
''',
    "test_checkout.py": """\
import unittest

from checkout import total


class Total(unittest.TestCase):
    def test_adds_tax(self):
        self.assertEqual(total([40, 60]), 120)

    def test_coupon_comes_off_before_tax(self):
        self.assertEqual(total([40, 60], coupon=10), 108)

    def test_is_never_negative(self):
        self.assertEqual(total([5], coupon=10), 0)
""",
    "orders.log": """\
order=1041 subtotal=35.00 coupon=0 quoted=42.00 charged=42.00
order=1042 subtotal=100.00 coupon=10 quoted=108.00 charged=110.00 DISPUTED
order=1043 subtotal=12.50 coupon=0 quoted=15.00 charged=15.00
order=1044 subtotal=80.00 coupon=25 quoted=66.00 charged=71.00 DISPUTED
order=1045 subtotal=60.00 coupon=5 quoted=66.00 charged=67.00 DISPUTED
""",
}


def new_job(project: Path) -> Job:
    """A job in a fresh copy of the files, below the project's `.victor` folder."""
    job = Job.new(DEMO, TASK)
    folder = own_folder(project.resolve()) / "demo" / job.id
    folder.mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    return replace(job, folder=str(folder))
