<?xml version="1.0" encoding="UTF-8"?>
<Transfers>
  <Transfer id="T-1"><Payee>Example Bakery</Payee><Country>DE</Country><Amount>1200.00</Amount></Transfer>
  <Transfer id="T-2"><Payee>EXAMPLE ARMS TRADNG</Payee><Country>US</Country><Amount>9000.00</Amount></Transfer>
  <Transfer id="T-3"><Payee>Sample Watchmakers</Payee><Country>CH</Country><Amount>450.50</Amount></Transfer>
  <Transfer id="T-4"><Payee>Sample Shell Holding</Payee><Country>AQ</Country><Amount>75.00</Amount></Transfer>
  <Transfer id="T-5"><Payee>Example Florist</Payee><Country>DE</Country><Amount>0.00</Amount></Transfer>
  <Transfer id="T-6"><Payee>Sample Software</Payee><Country>US</Country><Amount>80.00</Amount></Transfer>
</Transfers>
