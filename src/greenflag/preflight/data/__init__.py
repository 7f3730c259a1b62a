"""What the rules of the Data family share. pyarrow and numpy are imported only once there is data to read."""
