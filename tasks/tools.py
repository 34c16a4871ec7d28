"""The tools of the agent examples. Name this file in FANFOLD_PLUGINS, for the client and for every worker."""

from typing import Annotated

from pydantic import Field

import fanfold

DELIVERIES = {
    "Millbrook Dairy": {"last": "2026-03-02", "note": "The van's cooling failed on the way."},
    "Harbour Fish Market": {"last": "2026-02-27", "note": "Invoice 0412 repeats invoice 0398."},
    "Old Mill Bakery": {"last": "2026-03-10", "note": "Late three times, because of road works."},
}


@fanfold.tool
def last_delivery(customer: Annotated[str, Field(description="The customer's name, as on the ticket.")]):
    """Look up a customer's latest delivery, with the depot's note on it."""
    return DELIVERIES.get(customer, "The depot has noted nothing for this customer.")


@fanfold.tool
async def refund_limit(context):
    """The most that may be refunded on this ticket, in dollars."""
    return min(context["row"]["order value"], 250)
